import itertools
from pathlib import Path

import numpy as np
import pytest

from netfold import timing
from netfold.mapper import load_graph
from netfold.mapper.network import HOST_ROUND_TRIP_S, DeviceNetwork
from netfold.mapper.pipeline.job_shape import JobShape
from netfold.mapper.pipeline.mapping import map_stages
from netfold.mapper.pipeline.mapping_cost import MappingCostModel, stage_by_stage
from netfold.mapper.pipeline.stages import split_graph
from netfold.timing import LINK_EFFICIENCY
from netfold.topology import load_topology
from tests.mapper.graphs import chain, random_graph, random_topology

FOUR_LAYERS = Path(__file__).parents[3] / "examples" / "mapper" / "four-layers.yaml"


def one_node_a_stage(graph, topology, replicas=1):
    count = len(graph.operators)
    staged = split_graph(graph, np.arange(count))
    return MappingCostModel(staged, JobShape(count, replicas, 4), DeviceNetwork(topology))


SMALL = [(3, 1, 6), (2, 2, 6), (5, 1, 5), (1, 4, 7), (2, 3, 6), (3, 2, 6), (4, 1, 7)]
CASES = [(seed, *case) for seed, case in enumerate(SMALL * 6 + [(3, 2, 7), (2, 4, 8)])]


@pytest.mark.parametrize(("seed", "stages", "replicas", "devices"), CASES)
def test_the_search_alone_equals_brute_force(seed, stages, replicas, devices):
    model = one_node_a_stage(random_graph(seed, stages), random_topology(seed, devices), replicas)
    best_s = min(
        model.evaluate(stage_by_stage(line, model.shape)).max_load_s
        for line in itertools.permutations(range(devices), stages * replicas)
        # The small cases show that the order of the pipelines does not matter.
        if devices < 7 or sorted(line[:replicas]) == list(line[:replicas])
    )
    result = map_stages(model, [], budget_s=200)
    assert model.evaluate(result.mapping).max_load_s == pytest.approx(best_s)
    assert result.lower_bound_s == pytest.approx(best_s)


def test_the_heavy_edge_of_four_stages_stays_inside_a_host():
    topology = load_topology("star:2,devices=2,rate=1000MB/s,bus=10000MB/s")
    model = one_node_a_stage(load_graph(FOUR_LAYERS), topology)
    consecutive = stage_by_stage(range(4), model.shape)

    def transfers_s(mapping):
        return sum(exchange.duration_s for exchange in model.evaluate(mapping).forward)

    assert transfers_s(consecutive) == pytest.approx(0.002 + 0.03 / LINK_EFFICIENCY)
    assert transfers_s(map_stages(model, [consecutive], 60).mapping) == pytest.approx(
        0.003 + 0.02 / LINK_EFFICIENCY
    )


def test_with_no_time_the_start_comes_back_with_a_true_bound():
    model = one_node_a_stage(random_graph(1, 4), random_topology(1, 8))
    start = stage_by_stage(range(4), model.shape)
    hurried, best = map_stages(model, [start], 0), map_stages(model, [start], 60)
    assert hurried.mapping == start
    assert 0 < hurried.lower_bound_s <= best.max_load_s <= hurried.max_load_s


def test_flows_that_share_a_link_slow_each_other():
    model = one_node_a_stage(chain(2), load_topology("leaf-spine:2x2,rate=1MB/s"), replicas=2)
    assert model.evaluate(((0, 2), (1, 3))).forward[0].duration_s == pytest.approx(
        1 / LINK_EFFICIENCY
    )
    assert model.evaluate(((0, 1), (2, 3))).forward[0].duration_s == pytest.approx(
        2 / LINK_EFFICIENCY
    )


@pytest.mark.parametrize("slots", [0, 20, 10_000])
def test_an_all_reduce_costs_what_the_shared_model_says(slots):
    topology = load_topology(f"star:4,rate=10Gbit/s,slots={slots}")
    model = one_node_a_stage(chain(1, parameter_bytes=1e8), topology, replicas=4)
    [exchange] = model.evaluate(((0, 1, 2, 3),)).sums
    profile = timing.Profile(4, 1e8, 0, 10e9, HOST_ROUND_TRIP_S)
    assert exchange.duration_s == pytest.approx(timing.allreduce_time_s(profile, slots))
    assert exchange.slots_wanted == timing.full_rate_slots(profile)
    assert exchange.slots == min(slots, exchange.slots_wanted)


def test_a_hosts_devices_are_summed_first_so_one_tensor_crosses_its_link():
    network = DeviceNetwork(load_topology("star:4,devices=8,rate=10Gbit/s,bus=100GB/s"))
    one_each, all_of_them = (network.all_reduce(range(0, 32, n), 1e8, None, 0) for n in (8, 1))
    profile = timing.Profile(4, 1e8, 0, 10e9, HOST_ROUND_TRIP_S)
    assert one_each.duration_s == all_of_them.duration_s == timing.allreduce_time_s(profile, 0)
