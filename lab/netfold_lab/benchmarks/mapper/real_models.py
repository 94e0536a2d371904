"""Takes Hugging Face models from profile to plan to training, as two stages of two replicas.

The loss and the gradients are compared with those of one process on the same micro-batches. Run as
a module, this file is one of the four ranks.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

import netfold
from netfold.mapper import Plan, PlanOptions, load_model, load_plan, plan_pipeline, profile_model
from netfold.topology import load_topology
from netfold.torch.pipeline import Pipeline
from netfold_controller.processes import python_module
from netfold_lab.benchmarks.mapper.graphs import select
from netfold_lab.benchmarks.testbed import Testbed
from netfold_lab.ranks import RankProcesses


class _ModelSettings(NamedTuple):
    length: int  # in tokens, or pixels a side
    is_training: bool


_MODELS = {
    # Dropout would draw other numbers in each process, so the language model is in eval mode.
    "distilbert/distilgpt2": _ModelSettings(length=32, is_training=False),
    "microsoft/resnet-50": _ModelSettings(length=96, is_training=True),
}
_MICRO_BATCH = 2


@dataclass(frozen=True)
class RealModelResult:
    model: str
    loss: float
    single_process_loss: float
    gradients_compared: int
    parameters: int
    max_gradient_error: float  # a gradient's largest difference, over its largest value
    switch_bytes: int  # of the last rank
    ring_bytes: int


def bench_real_models(models: Sequence[str]) -> list[RealModelResult]:
    """Trains the named models, or both, for one step. An unknown name raises `InputError`."""
    # A rank has one thread. With more, sums round differently, and batch norm amplifies that.
    torch.set_num_threads(1)
    return [_compare(name) for name in select(models, _MODELS)]


def _load(name: str, batch: int) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    model, (inputs,) = load_model(name, batch, _MODELS[name].length)
    target = torch.arange(len(inputs)) if inputs.is_floating_point() else inputs.roll(-1, 1)
    return model.train(_MODELS[name].is_training), inputs, target


def _loss(output: Any, target: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(output.logits.flatten(0, -2), target.flatten())


def _plan(name: str) -> Plan:
    model, inputs, _ = _load(name, _MICRO_BATCH)
    graph, topology = profile_model(model, [inputs], name), load_topology("star:4,rate=10Gbit/s")
    options = PlanOptions(stages=2, replicas=2, micro_batches=2, sharding="none")
    return plan_pipeline(graph, topology, options).plan


def _compare(name: str) -> RealModelResult:
    plan = _plan(name)
    with Testbed(workers=plan.world_size).running() as (cluster, hosts, folder):
        plan.save(folder / "plan.json")
        with RankProcesses(cluster, python_module(__name__, name, folder), hosts, folder) as ranks:
            ranks.wait()

        model, inputs, target = _load(name, plan.batch_size)
        pairs = zip(inputs.split(_MICRO_BATCH), target.split(_MICRO_BATCH), strict=True)
        expected_loss = torch.stack([_loss(model(x), y) for x, y in pairs]).mean()
        expected_loss.backward()
        errors: dict[torch.Tensor, float] = {}
        for rank in range(plan.world_size):
            loss, gradients, switch_bytes, ring_bytes = torch.load(folder / f"rank{rank}.pt")
            for key, gradient in gradients.items():
                expected: Any = (parameter := model.get_parameter(key)).grad
                error = float((gradient - expected).abs().max() / expected.abs().max())
                errors[parameter] = max(error, errors.get(parameter, 0.0))
    return RealModelResult(
        model=name,
        loss=loss,
        single_process_loss=expected_loss.item(),
        gradients_compared=len(errors),
        parameters=len([*model.parameters()]),
        max_gradient_error=max(errors.values()),
        switch_bytes=switch_bytes,
        ring_bytes=ring_bytes,
    )


def _run_rank(name: str, folder: Path) -> None:
    dist.init_process_group("netfold")
    plan = load_plan(folder / "plan.json")
    model, inputs, target = _load(name, plan.batch_size)
    pipeline = Pipeline(model, plan, _loss)
    loss = pipeline.step(inputs, target=target)
    gradients = {key: parameter.grad for key, parameter in pipeline.module.named_parameters()}
    stats = netfold.stats()
    result = (loss, gradients, stats.switch_bytes, stats.ring_bytes)
    torch.save(result, folder / f"rank{dist.get_rank()}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    _run_rank(sys.argv[1], Path(sys.argv[2]))
