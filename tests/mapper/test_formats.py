import json

import pytest

from netfold.errors import InputError
from netfold.mapper import load_graph, load_placement, load_plan, save_graph
from netfold.mapper.graph import Times
from tests.mapper.graphs import chain

COSTS = (
    "forward_compute_time=1.5, backward_compute_time=3, activation_size=[8; 2], parameter_size=4"
)
PIPEDREAM = f"a -- Input -- {COSTS}\nb -- LSTM(1, 2) -- {COSTS}\n\ta -- b\n"
A = "{id: a, forward_s: 1}"
AFTER_A = f"nodes:\n- {A}\n- id: b\n  forward_s: 1\n  %s"


def partitioning(edges=((0, 1, 0.5),), latency=2):
    nodes = [{"id": n, "fpgaLatency": latency, "cpuLatency": 9, "size": 4} for n in range(3)]
    nodes[1] |= {"supportedOnFpga": 0, "colorClass": 7}
    listed = [{"sourceId": a, "destId": b, "cost": cost} for a, b, cost in edges]
    devices = {"maxFPGAs": 2, "maxCPUs": 1, "maxSizePerFPGA": 100}
    return json.dumps(devices | {"nodes": nodes, "edges": listed})


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        (tmp_path / "g").write_text(text)
        return load_graph(tmp_path / "g")

    return load


def test_a_saved_graph_reads_back_equal(tmp_path):
    graph = chain(3, parameter_bytes=5, saved_bytes=7, colocate="x", shape=(2, 3), kind="mm")
    save_graph(graph, tmp_path / "g.json")
    assert load_graph(tmp_path / "g.json") == graph


def test_nodes_may_come_in_any_order(load_text):
    graph = load_text("nodes:\n- {id: b, inputs: [a], forward_s: 1}\n- {id: a, forward_s: 2ms}")
    assert [(op.id, op.cpu.forward_s) for op in graph.operators] == [("a", 0.002), ("b", 1)]


@pytest.mark.parametrize(
    ("text", "same"),
    [
        (f"{{nodes: [{A}]}}", f"nodes: [{A}]"),
        (AFTER_A % "inputs: a", AFTER_A % "inputs: [a]"),
        (AFTER_A % "inputs: ", AFTER_A % "inputs: []"),
        (AFTER_A % "only_on: CPU", AFTER_A % "only_on: cpu"),
        ("# on one V100\n" + PIPEDREAM, PIPEDREAM),
    ],
    ids=lambda value: value[-16:],
)
def test_a_graph_reads_the_same_however_people_spell_it(load_text, text, same):
    assert load_text(text) == load_text(same)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"nodes": [0] * 50_001}),
        PIPEDREAM * 25_001,
        partitioning()[:-2] + ",0" * 500_000 + "]}",
    ],
    ids=["ours", "pipedream", "edges"],
)
def test_a_graph_over_the_limit_is_refused_before_its_nodes_are_read(load_text, text):
    with pytest.raises(InputError, match="more than the limit of 50"):
        load_text(text)


def test_a_graph_given_as_a_plan_or_a_placement_is_called_a_graph(tmp_path):
    save_graph(chain(2), path := tmp_path / "g.json")
    for load in (load_plan, load_placement):
        with pytest.raises(InputError, match="this is a graph"):
            load(path)


def test_a_pipedream_profile_has_milliseconds_and_leaves_out_data_loading(load_text):
    data, lstm = load_text(PIPEDREAM).operators
    assert data.accelerator == Times(0, 0)
    assert (lstm.inputs, lstm.accelerator, lstm.output_bytes) == (("a",), Times(0.0015, 0.003), 10)


def test_a_partitioning_file_brings_its_devices_and_keeps_its_ids(load_text):
    graph = load_text(partitioning())
    assert [device.name for device in graph.own_devices] == ["acc0", "acc1", "cpu0"]
    first, second, _ = graph.operators
    assert (first.id, first.transfer_s, second.accelerator) == (0, 0.0005, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (partitioning([(0, 1, 1), (1, 2, 1), (2, 1, 1)]), "cycle: 1 -> 2 -> 1"),
        (partitioning([(2, 2, 1)]), "cycle: 2 -> 2"),
        (partitioning([(0, 9, 1)]), "edges[0]: unknown node 9"),
        (partitioning([(0, 1, 1), (0, 2, 3)]), "edges[1].cost: node 0 has one output"),
        (partitioning(latency=-2), "nodes[0].fpgaLatency: should be greater than or equal to 0"),
        (PIPEDREAM + "\tb -- c", "g:4: unknown node 'c'"),
        (PIPEDREAM + "\tb -- a", "cycle: 'a' -> 'b' -> 'a'"),
        (PIPEDREAM.replace("=3", "=-3"), "g:1: backward_compute_time: should be greater"),
        (PIPEDREAM.replace("1.5", "1,5"), "g:1: expected key=value"),
        (
            "nodes:\n- {id: a, forward_s: 1, inputs: [z]}",
            "g:2: nodes[0]: 'a' reads the unknown node",
        ),
        ("nodes: [{id: a, forward_s: 1}, {id: a, forward_s: 1}]", "'a' is used twice"),
        ("nodes: [{id: a, forward_s: 1, tied: [w]}]", "'w' is not in tied_bytes"),
        ("nodes: []", "not 0"),
        ("version: 3", "newer"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_graph_is_refused_with_its_place_and_cause(load_text, text, message):
    with pytest.raises(InputError) as error:
        load_text(text)
    assert message in str(error.value)
