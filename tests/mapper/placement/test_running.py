import pytest
import torch

from netfold.errors import InputError
from netfold.mapper import PlaceOptions, Roofline, apply_placement, place_operators, profile_model
from netfold.topology import topology_from_json
from tests.harness.gpu import needs_gpu
from tests.mapper.models import tangle

TOKENS = torch.arange(12).view(2, 6)  # not the profiled ones; the 0 exercises the mask


@pytest.fixture(scope="module")
def model():
    return tangle()[0].eval()


@pytest.fixture(scope="module")
def graph(model):
    return profile_model(model, tangle()[1], accelerator=Roofline(), repeats=1)


def with_devices(graph, device_of_index):
    placement = place_operators(graph, options=PlaceOptions("heft")).placement
    where = {op.id: device_of_index(index) for index, op in enumerate(graph.operators)}
    return placement.model_copy(update={"placement": where})


def alternating(graph):
    return with_devices(graph, lambda index: ["h1/cpu", "h1/acc0"][index % 2])


def test_a_placed_module_gives_the_models_outputs(tmp_path):
    # Equal bits cannot be asked for here. Moving a strided view makes it contiguous, and torch then
    # computes sigmoid in its vector loop, which rounds differently from its scalar loop. Which loop
    # takes the view depends on the processor's vector width. In float64 that rounding is near
    # 1e-15, so the tolerance is far below what one wrong operator or weight would cause.
    model, inputs = tangle()
    graph = profile_model(model.eval().double(), inputs, accelerator=Roofline(), repeats=1)
    alternating(graph).save(tmp_path / "placement.json")
    # torch takes cpu:1 for another device than cpu, so every second tensor is moved.
    placed = apply_placement(model, tmp_path / "placement.json", {"h1/acc0": "cpu:1"})
    torch.testing.assert_close(placed(TOKENS), model(TOKENS), rtol=0, atol=1e-12)


def test_a_placed_module_that_moves_no_tensor_gives_the_models_bits(model, graph):
    placed = apply_placement(model, alternating(graph), {"h1/acc0": "cpu"})
    torch.testing.assert_close(placed(TOKENS), model(TOKENS), rtol=0, atol=0)


def test_tensors_and_weights_go_to_their_devices_and_the_models_own_stay(model, graph):
    placement = with_devices(graph, lambda index: "h1/cpu" if index < 8 else "h1/acc1")
    outputs = apply_placement(model, placement, {"h1/acc1": "meta"})(TOKENS)
    assert (outputs["gate"].device.type, outputs["logits"].device.type) == ("cpu", "meta")
    assert not any(parameter.is_meta for parameter in model.parameters())


def test_an_absent_device_or_another_model_is_refused_by_name(model, graph):
    placement = with_devices(graph, lambda _: "h1/acc1")
    with pytest.raises(InputError, match="cuda:77, for h1/acc1, is absent"):
        apply_placement(model, placement, {"h1/acc1": "cuda:77"})
    with pytest.raises(InputError, match="this Linear differs"):
        apply_placement(torch.nn.Linear(2, 2), placement, {"h1/acc1": "cpu"})


def test_with_a_model_the_reward_is_its_real_time(model, graph):
    cpus = topology_from_json({"hosts": {"h": {"devices": {"cpu0..cpu1": {"kind": "cpu"}}}}})
    placed = place_operators(graph, cpus, PlaceOptions("learned", evaluations=8), model)
    assert not placed.placement.is_simulated
    assert placed.placement.lower_bound is None
    assert placed.solution.latency_s != placed.problem.solution(placed.solution.devices).latency_s


@needs_gpu
def test_a_model_is_measured_on_a_gpu_and_placed_between_it_and_the_cpu(model):
    graph = profile_model(model, tangle()[1], accelerator="cuda:0", repeats=1)
    assert "accelerator: measured on cuda:0" in graph.timing
    assert not any(parameter.is_cuda for parameter in model.parameters())
    outputs = apply_placement(model, alternating(graph))(TOKENS)
    torch.testing.assert_close(outputs, model(TOKENS), check_device=False)

    both = topology_from_json({"hosts": {"h": {"devices": {"cpu": {"kind": "cpu"}, "gpu": {}}}}})
    placed = place_operators(graph, both, PlaceOptions("learned", evaluations=8), model)
    assert not placed.placement.is_simulated
