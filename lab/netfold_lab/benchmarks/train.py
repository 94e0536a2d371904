"""Times whole training steps with netfold and gloo, in turns. Run as a module, it is one rank."""

import copy
import json
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netfold.errors import InputError, NetfoldError
from netfold_controller.processes import python_module
from netfold_lab.benchmarks.testbed import Testbed
from netfold_lab.ranks import RankProcesses

BACKENDS = ("netfold", "gloo")
_WARM_UP_STEPS = 2  # DDP rebuilds its buckets after the first step.
_MAX_LOSS_DRIFT = 1e-3


@dataclass(frozen=True)
class TrainResult:
    backend: str
    median_s: float
    least_s: float
    most_s: float
    gradient_bytes: int
    loss: float


def bench_train(
    testbed: Testbed, model: str | None, tokens: int, steps: int, parallel: str = "ddp"
) -> list[TrainResult]:
    """Times a Hugging Face model, or else a larger copy of the demo's transformer.

    Raises InputError for an unknown model, and NetfoldError if the backends' losses differ.
    """
    with testbed.running() as (cluster, hosts, folder):
        name = model and _local_copy(model, folder / "model")
        plan = json.dumps({"name": name, "tokens": tokens, "steps": steps, "parallel": parallel})
        with RankProcesses(
            cluster, python_module(__name__, plan, folder / "steps.json"), hosts, folder
        ) as ranks:
            ranks.wait()
        results = [TrainResult(**row) for row in json.loads((folder / "steps.json").read_text())]
    ours, theirs = (result.loss for result in results)
    if not abs(ours - theirs) <= _MAX_LOSS_DRIFT * abs(theirs):
        raise NetfoldError(f"the loss is {ours} with netfold and {theirs} with gloo; no figure")
    return results


def _local_copy(name: str, folder: Path) -> str:
    """Saves a model for the ranks, which cannot reach its hub from an emulated host."""
    try:
        model = load_model(name, tokens=0)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name}: Hugging Face says: {cause}") from error
    model.save_pretrained(folder)
    return str(folder)


def load_model(name: str | None, tokens: int, width: int = 512, layers: int = 6) -> Any:
    if name:
        from transformers import AutoModelForCausalLM

        return AutoModelForCausalLM.from_pretrained(name).eval()
    from netfold_lab.demo.model import Transformer

    return Transformer(width=width, layers=layers, context=tokens)


def repeated_layers(model: Any) -> list[Any]:
    """Returns a transformer's blocks, which are what FSDP is usually told to shard one by one."""
    from torch.nn import ModuleList, Sequential

    stacks = (each for each in model.modules() if isinstance(each, ModuleList | Sequential))
    return [*next(stacks, ())]


def _parallelize(model: Any, parallel: str, group: Any) -> Any:
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard
    from torch.nn.parallel import DistributedDataParallel

    if parallel == "ddp":
        return DistributedDataParallel(model, process_group=group, gradient_as_bucket_view=True)
    mesh = DeviceMesh.from_group(group, "cpu")
    for module in (*repeated_layers(model), model):
        fully_shard(module, mesh=mesh)
    # On a CPU, FSDP2 otherwise waits for each all-gather that it prefetches.
    model._set_unshard_async_op(parallel == "fsdp-async")
    return model


def _run_rank(name: str | None, tokens: int, steps: int, parallel: str, output: Path) -> None:
    import torch
    import torch.distributed as dist
    from torch.nn.functional import cross_entropy

    from netfold_lab.demo.model import sample_batch, training_text

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = load_model(name, tokens)
    replicas = {
        backend: _parallelize(copy.deepcopy(model), parallel, dist.new_group(backend=backend))
        for backend in BACKENDS
    }
    optimizers = {key: torch.optim.SGD(each.parameters(), 1e-4) for key, each in replicas.items()}
    text, generator = training_text(), torch.Generator().manual_seed(dist.get_rank())
    times_s: dict[str, list[float]] = {backend: [] for backend in BACKENDS}
    losses = {}
    for _ in range(_WARM_UP_STEPS + steps):
        inputs, targets = sample_batch(text, 1, tokens, generator)
        for backend, replica in replicas.items():
            dist.barrier()
            began_s = time.monotonic()
            outputs = replica(inputs)
            loss = cross_entropy(getattr(outputs, "logits", outputs)[0], targets[0])
            optimizers[backend].zero_grad(set_to_none=False)
            loss.backward()
            optimizers[backend].step()
            slowest_s = torch.tensor(time.monotonic() - began_s)
            dist.all_reduce(slowest_s, dist.ReduceOp.MAX)
            times_s[backend].append(slowest_s.item())
            losses[backend] = loss.item()
    if dist.get_rank() == 0:
        size_bytes = sum(parameter.nbytes for parameter in model.parameters())
        timed = {backend: times[_WARM_UP_STEPS:] for backend, times in times_s.items()}
        rows = [
            TrainResult(
                key, statistics.median(times), min(times), max(times), size_bytes, losses[key]
            )
            for key, times in timed.items()
        ]
        output.write_text(json.dumps([vars(row) for row in rows]))
    dist.destroy_process_group()


if __name__ == "__main__":
    _run_rank(**json.loads(sys.argv[1]), output=Path(sys.argv[2]))
