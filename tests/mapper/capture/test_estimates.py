"""Estimates from the meta device, against real runs and against arithmetic done by hand."""

import pytest
import torch
from torch import nn

from netfold.mapper import Roofline, load_model, profile_model

transformers = pytest.importorskip("transformers")

D, INNER, WORDS, TOKENS, LAYERS = 256, 704, 500, 512, 2
SIZES = {
    "hidden_size": D,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
}
ATTENTION = 4 * D * D + 2 * TOKENS * D  # multiplications for one token
T5_SIZES = {"d_model": D, "d_ff": INNER, "d_kv": 64, "num_heads": 4, "num_layers": LAYERS}
# Each has its config, and the multiplications of a forward pass.
MODELS = {
    "LlamaForCausalLM": (
        transformers.LlamaConfig(vocab_size=WORDS, dtype="bfloat16", **SIZES),
        TOKENS * (LAYERS * (ATTENTION + 3 * D * INNER) + D * WORDS),
    ),
    "MixtralForCausalLM": (
        transformers.MixtralConfig(vocab_size=WORDS, num_key_value_heads=4, **SIZES),
        TOKENS * (LAYERS * (ATTENTION + 2 * 3 * D * INNER) + D * WORDS),
    ),
    "T5ForConditionalGeneration": (
        transformers.T5Config(vocab_size=WORDS, **T5_SIZES),
        TOKENS * (LAYERS * (3 * ATTENTION + 4 * D * INNER) + D * WORDS),
    ),
    "ViTForImageClassification": (
        transformers.ViTConfig(image_size=TOKENS, **SIZES),
        1025 * (LAYERS * (4 * D * D + 2 * 1025 * D + 2 * D * INNER) + 768 * D),
    ),
}


def kept_by_autograd(model, inputs):
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        model(*inputs)
    storages = {tensor.untyped_storage() for tensor in kept}
    return sum(s.nbytes() for s in storages - {p.untyped_storage() for p in model.parameters()})


@pytest.mark.parametrize("name", MODELS)
def test_activations_and_operations_are_estimated_closely(name, tmp_path):
    config, multiplications = MODELS[name]
    config.architectures = [name]
    config.save_pretrained(tmp_path)
    model, inputs = load_model(str(tmp_path), length=TOKENS, with_weights=False)
    graph = profile_model(model, inputs)
    assert graph.dtype == ("bfloat16" if "Llama" in name else "float32")
    assert sum(op.flops for op in graph.operators) == pytest.approx(2 * multiplications, rel=0.02)
    real = type(model)(config).to(model.dtype).train()
    kept_bytes = kept_by_autograd(real, [torch.ones_like(t, device="cpu") for t in inputs])
    assert sum(op.saved_bytes for op in graph.operators) == pytest.approx(kept_bytes, rel=0.1)
    assert ["score matrices" in note for note in graph.notes] == [True] * ("T5" in name)
    layers = {op.layer for op in graph.operators} - {None}
    assert len(layers) >= LAYERS


class Solver(nn.Module):
    def forward(self, matrix):
        return torch.linalg.inv(matrix)


def test_an_operator_whose_cost_is_unknown_is_named():
    [note] = profile_model(Solver(), [torch.eye(3)], accelerator=Roofline(), repeats=1).notes
    assert "linalg_inv" in note


def test_a_model_is_profiled_in_another_type_and_size_and_left_as_it_was():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    graph = profile_model(model, [torch.ones(3, 4)], repeats=1, dtype="BF16", sizes=3)
    assert [each.micro_batch_size for each in (graph, *graph.larger)] == [3, 6, 12]
    assert [each.operators[0].output_bytes for each in graph.larger] == [2 * 6 * 8, 2 * 12 * 8]
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


def test_a_model_with_a_fixed_batch_keeps_its_one_size():
    model = nn.Sequential(nn.Flatten(0), nn.Linear(12, 2))
    graph = profile_model(model, [torch.ones(3, 4)], repeats=1, sizes=2)
    assert (graph.larger, graph.notes) == ((), ("The model does not take micro-batches of 6.",))
