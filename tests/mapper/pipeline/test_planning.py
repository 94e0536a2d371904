import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from netfold.errors import InputError
from netfold.mapper import (
    Graph,
    PlanOptions,
    draw_plan,
    host_of_each_rank,
    load_graph,
    load_plan,
    plan_pipeline,
    save_graph,
)
from netfold.topology import load_topology, topology_from_json
from tests.mapper.graphs import chain, layer, random_graph, random_topology
from tests.public_data import public_data


def plan(graph, topology, **options):
    topology = load_topology(topology) if isinstance(topology, str) else topology
    return plan_pipeline(graph, topology, PlanOptions(**{"budget_s": 0.1} | options)).plan


def star_of(*devices):
    hosts = {f"h{n}": {"devices": {"d": device}} for n, device in enumerate(devices)}
    return topology_from_json({"hosts": hosts, "switches": "s", "links": [[h, "s"] for h in hosts]})


SHAPES = ["leaf-spine:2x4", "fat-tree:4", "mesh:3x3", "torus:3x4"]


@pytest.mark.parametrize("seed", range(8))
def test_a_plan_is_sound_and_no_slower_than_any_baseline(seed):
    graph = random_graph(seed, 18)
    made = plan(graph, f"{SHAPES[seed]},rate=10Gbit" if seed < 4 else random_topology(seed, 10))
    chunk_of = {node: index for index, nodes in enumerate(made.nodes_by_chunk()) for node in nodes}
    assert all(chunk_of[name] <= chunk_of[op.id] for op in graph.operators for name in op.inputs)
    assert len({device for stage in made.stages for device in stage.devices}) == made.world_size
    assert len(made.usual) == 4
    assert all(
        made.samples_a_second >= u.samples_a_second * (1 - 1e-9) for u in made.usual.values()
    )
    assert made.lower_bound <= made.max_load
    assert made.step_time_lower_bound_s <= made.step_time_s


def test_switch_memory_changes_the_best_plan():
    graph = chain(8, output_bytes=1e5, parameter_bytes=2e7)
    without, given = (plan(graph, f"star:8,rate=10Gbit,slots={n}", batch=16) for n in (0, 512))
    assert given.replicas > without.replicas
    assert given.step_time_s < without.step_time_s
    assert all(stage.slots for stage in given.stages)


def test_what_the_user_fixes_stays_fixed():
    made = plan(chain(9), "star:8", stages=3, replicas=2, micro_batches=5, schedule="gpipe")
    assert (len(made.stages), made.replicas, made.micro_batches, made.schedule) == (
        3,
        2,
        5,
        "gpipe",
    )


def test_memory_for_weights_optimizer_and_activations_forces_more_stages():
    graph = chain(8, parameter_bytes=100, saved_bytes=10, output_bytes=0)
    made = plan(graph, "star:8,memory=900", sharding="none")
    assert made.usual["data parallel"] is None
    assert len(made.stages) >= 4
    assert max(stage.memory_bytes for stage in made.stages) <= 900
    assert (
        plan(graph, "star:8,memory=900", optimizer_states=0, sharding="none").replicas
        > made.replicas
    )
    with pytest.raises(InputError, match="does not fit, by 800 B"):
        plan(graph, "star:2,memory=880", sharding="none")


def layered(count, **sizes):
    """Returns layers of two operators each, which keep far more than they pass on."""
    settings = {"output_bytes": 1, "saved_bytes": 100, "kind": "linear"} | sizes
    operators = (layer(n, range(n)[-1:], layer=str(n // 2), **settings) for n in range(2 * count))
    return Graph("layered", tuple(operators))


def test_a_model_that_fits_only_with_recomputation_recomputes_no_more_than_it_must():
    with pytest.raises(InputError, match="does not fit"):
        plan(layered(16), "star:2,memory=1400", recompute=False)
    made = plan(layered(16), "star:2,memory=1400")
    assert 0 < sum(len(stage.recomputed) for stage in made.stages) < 16
    assert 1400 - 200 < max(stage.memory_bytes for stage in made.stages) <= 1400
    everything = plan(layered(16), "star:2,memory=1400", recompute=True)
    assert sum(len(stage.recomputed) for stage in everything.stages) == 16
    assert made.samples_a_second > everything.samples_a_second


def test_a_model_whose_optimizer_fits_only_in_shards_is_sharded():
    graph = layered(8, parameter_bytes=1e7)
    with pytest.raises(InputError, match="does not fit"):
        plan(graph, "star:8,memory=400MB", stages=1, sharding="none")
    assert plan(graph, "star:8,memory=410MB,rate=1Gbit", stages=1).sharding == "optimizer"
    made = plan(graph, "star:8,memory=200MB", stages=1)
    assert (made.sharding, made.samples_a_second) == ("full", made.usual["FSDP"].samples_a_second)


def test_even_stages_cut_between_layers_and_a_zero_bubble_schedule_beats_them():
    made = plan(layered(3, parameter_bytes=1), "star:2", stages=2, replicas=1)
    assert made.usual["even stages"].max_load == pytest.approx(4 * 30, rel=1e-3)
    assert (made.max_load, made.schedule[:11]) == (pytest.approx(3 * 30, rel=1e-3), "zero-bubble")


def test_the_size_of_a_micro_batch_is_chosen_for_the_same_batch(tmp_path):
    double = replace(chain(4, time_s=0.012), micro_batch_size=2)
    save_graph(replace(chain(4), larger=(double,)), tmp_path / "graph.json")
    graph = load_graph(tmp_path / "graph.json")
    chosen, fixed = plan(graph, "star:2"), plan(graph, "star:2", micro_batch_size=1)
    assert (chosen.micro_batch_size, chosen.batch_size) == (2, fixed.batch_size)
    with pytest.raises(InputError, match="micro-batches of 1, 2, and not of 4"):
        plan(graph, "star:2", micro_batch_size=4)


def test_a_faster_device_gets_more_of_the_work():
    made = plan(chain(8, output_bytes=0), star_of({"speed": 1}, {"speed": 3}), stages=2)
    assert {stage.devices[0]: len(stage.nodes) for stage in made.stages} == {"h0/d": 2, "h1/d": 6}


def test_a_node_that_needs_a_cpu_gets_one_in_the_middle_of_the_pipeline():
    operators = list(chain(9).operators)
    operators[4] = replace(operators[4], accelerator=None)
    graph = Graph("g", tuple(operators))
    made = plan(graph, star_of({}, {}, {"kind": "cpu"}))
    assert [stage.device_kind for stage in made.stages] == ["accelerator", "cpu", "accelerator"]
    with pytest.raises(InputError, match="node 4 runs only on a CPU"):
        plan(graph, "star:2")


def tied(first, second):
    layers = (layer(n, range(n)[-1:], tied=("w",) * (n in (first, second))) for n in range(8))
    return Graph("tied", tuple(layers), {"w": 1e3})


def test_readers_of_a_tied_weight_share_a_stage():
    made = plan(tied(3, 4), "star:2", stages=2, chunks=1)
    assert any({3, 4} <= set(stage.nodes) for stage in made.stages)


def test_a_tie_that_spans_the_model_is_copied_and_summed_unless_that_is_forbidden():
    made = plan(tied(0, 7), "star:2", stages=2)
    assert all(stage.allreduce_s > 0 for stage in made.stages)
    with pytest.raises(InputError, match="1 stages at most"):
        plan(tied(0, 7), "star:2", stages=2, copy_ties=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": 3, "replicas": 2}, "need 6 devices; there are 4"),
        ({"stages": 0}, "stages must be from 1"),
        ({"batch": 7, "replicas": 2}, "no plan has these numbers"),
        ({"stages": 4, "micro_batches": 2, "schedule": "1f1b"}, "a micro-batch for each stage"),
        ({"schedule": "zero-bubble-v", "recompute": True}, "give one or the other"),
        ({"schedule": "interleaved", "stages": 1}, "two stages or more"),
        ({"sharding": "full", "stages": 2}, "for one stage"),
        ({"sharding": "optimizer", "replicas": 1}, "two replicas or more"),
        ({"recompute": True}, "no layers"),
        ({"micro_batches": 10**8}, "over the limit"),
    ],
)
def test_options_that_cannot_be_met_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        plan(chain(8), "star:4", **options)


def test_a_plan_file_reads_back_and_gives_the_host_of_each_rank(tmp_path):
    made = plan(chain(4), "star:2,devices=2", stages=2, replicas=2)
    made.save(path := tmp_path / "plan.json")
    assert load_plan(path) == made
    assert host_of_each_rank(path) == ["h1", "h1", "h2", "h2"]
    edited = made.to_json()
    edited["stages"][0]["ranks"] = edited["stages"][1]["ranks"]
    crowded = made.to_json()
    crowded["stages"][0]["devices"][0] = crowded["stages"][1]["devices"][0]
    for data, message in [
        (edited, "each rank below 4 once"),
        (crowded, "is given to 2 ranks"),
        (edited | {"version": 3}, "newer"),
    ]:
        path.write_text(json.dumps(data))
        with pytest.raises(InputError, match=message):
            load_plan(path)


def test_names_stay_text_in_a_drawing():
    first, second = '</a>"$x$"\x02', "\N{CJK UNIFIED IDEOGRAPH-5C64}"
    graph = Graph("<script>&\x01$a_{$", (layer(first, []), layer(second, [first])))
    planned = plan_pipeline(graph, load_topology("star:2"), PlanOptions(stages=2))
    picture = ElementTree.fromstring(draw_plan(planned))
    texts = [text.text for text in picture.findall(".//{*}text")]
    tooltips = [title.text for title in picture.findall(".//{*}title")]
    assert "<script>&\N{REPLACEMENT CHARACTER}$a_{$: load of each stage" in texts
    assert tooltips[0].startswith('</a>"$x$"\N{REPLACEMENT CHARACTER} to ')
    assert tooltips[1:3] == [f"{second} to {second}", "h1/d0: rank 0"]


@pytest.mark.parametrize("name", ["gnmt", "vgg16", "resnet18"])
def test_a_pipedream_profile_plans(name):
    graph = load_graph(public_data(f"pipedream-profiles/{name}.txt"))
    nodes = [node for stage in plan(graph, None).stages for node in stage.nodes]
    assert sorted(nodes) == sorted(op.id for op in graph.operators)


def test_the_plan_for_four_layers_keeps_their_heavy_edge_inside_a_host():
    graph = load_graph(Path(__file__).parents[3] / "examples" / "mapper" / "four-layers.yaml")
    made = plan(graph, "star:2,devices=2,rate=1000MB/s,bus=10000MB/s", stages=4, budget_s=60)
    assert sum(stage.transfer_s for stage in made.stages) == pytest.approx(0.003 + 0.02 / 0.94)
    assert made.step_time_s < made.usual["even stages"].step_time_s
