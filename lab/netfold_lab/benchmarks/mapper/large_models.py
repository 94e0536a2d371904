"""Plans for language models of real size, in simulation, beside what an engineer would choose."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from netfold.errors import InputError, NetfoldError
from netfold.mapper import Graph, Plan, PlanOptions, Roofline, plan_pipeline, profile_model
from netfold.mapper.pipeline.plan import BaselineResult
from netfold.topology import load_topology
from netfold_lab.benchmarks.mapper.graphs import select
from netfold_lab.benchmarks.mapper.usage import ResourceUsage, with_usage

TOPOLOGY = "star:4,devices=8,memory=80GiB,rate=100Gbit/s,bus=200GB/s"
ACCELERATOR = Roofline(flops=200e12, memory_bytes_a_second=1.5e12)


class _Case(NamedTuple):
    layers: int
    width: int
    inner_width: int
    tokens: int
    sizes: int  # of a micro-batch


MODELS = {
    "llama-7b": _Case(32, 4096, 11008, tokens=2048, sizes=2),
    "llama-13b-long": _Case(40, 5120, 13824, tokens=16384, sizes=1),
}


@dataclass(frozen=True)
class MethodResult:
    method: str
    how: str = "does not fit"
    samples_a_second: float | None = None


@dataclass(frozen=True)
class LargeModelResult:
    """The plan, its baselines, and narrower searches, which show what each choice is worth."""

    model: str
    usage: ResourceUsage  # of the search with every choice
    methods: list[MethodResult]


def bench_large_models(models: Sequence[str]) -> list[LargeModelResult]:
    """Plans the named models, or both. An unknown name raises `InputError`."""
    return [_compare(name) for name in select(models, MODELS)]


def llama_graph(name: str) -> Graph:
    try:
        import transformers
    except ImportError:
        raise NetfoldError("this benchmark needs: pip install 'netfold[models]'") from None
    case = MODELS[name]
    sizes: dict[str, Any] = {
        "num_hidden_layers": case.layers,
        "hidden_size": case.width,
        "intermediate_size": case.inner_width,
        "num_attention_heads": case.width // 128,
    }
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
        tokens = torch.zeros(1, case.tokens, dtype=torch.long)
    return profile_model(model, [tokens], name, ACCELERATOR, dtype="bfloat16", sizes=case.sizes)


def _compare(name: str) -> LargeModelResult:
    graph, topology = llama_graph(name), load_topology(TOPOLOGY)

    def plan(options: PlanOptions) -> Plan | None:
        try:
            return plan_pipeline(graph, topology, options).plan
        except InputError:
            return None

    chosen, usage = with_usage(lambda: plan(PlanOptions()))
    narrowed = {
        "without sharding": PlanOptions(sharding="none"),
        "under 1F1B": PlanOptions(schedule="1f1b"),
        "without recomputation": PlanOptions(recompute=False),
    }
    choices: dict[str, Plan | BaselineResult | None] = {"plan": chosen}
    choices |= chosen.usual if chosen else {}
    choices |= {f"plan, {label}": plan(options) for label, options in narrowed.items()}
    return LargeModelResult(name, usage, [_described(*each) for each in choices.items()])


def _described(method: str, choice: Plan | BaselineResult | None) -> MethodResult:
    if not choice:
        return MethodResult(method)
    if isinstance(choice, Plan):
        layers = len({layer for stage in choice.stages for layer in stage.recomputed})
        stages, more = len(choice.stages), f", {choice.chunks} chunks, sharding {choice.sharding}"
    else:
        stages, layers, more = choice.stages, choice.recomputed_layers, ""
    how = f"{stages} x {choice.replicas}, {choice.micro_batches} of {choice.micro_batch_size}"
    how += f", {choice.schedule}{more}, {layers} layers recomputed"
    return MethodResult(method, how, choice.samples_a_second)
