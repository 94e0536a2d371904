import json

import pytest

from netfold.errors import InputError
from netfold.mapper import load_graph, save_graph
from netfold.mapper.graph import Times
from tests.mapper.graphs import chain

COSTS = (
    "forward_compute_time=1.5, backward_compute_time=3, activation_size=[8; 2], parameter_size=4"
)
PIPEDREAM = f"a -- Input -- {COSTS}\nb -- LSTM(1, 2) -- {COSTS}\n\ta -- b\n"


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
        ("version: 2", "newer"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_graph_is_refused_with_its_place_and_cause(load_text, text, message):
    with pytest.raises(InputError) as error:
        load_text(text)
    assert message in str(error.value)
