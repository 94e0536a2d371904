"""The ranks of test_pipeline.py. Each writes its results into the folder that holds the plans.

Importing torch and exporting a model take far longer than training this one, so both are done
once, and the ranks are forked after them.
"""

import functools
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import netfold
from netfold.errors import InputError
from netfold.mapper.capture import matching
from netfold.torch.pipeline import Pipeline
from tests.mapper.models import tangle, tangle_loss

folder = Path(sys.argv[1])
(model, inputs), other_model = tangle(), tangle()[0].eval()
export = functools.cache(functools.partial(matching.ExportedModel, inputs=inputs))


def refusal(action):
    try:
        action()
    except InputError as error:
        return str(error)


def train(path):
    model.load_state_dict(tangle()[0].state_dict())
    pipeline = Pipeline(model, path, tangle_loss)
    optimizer, losses = torch.optim.SGD(pipeline.parameters(), lr=0.5), []
    for tokens in torch.load(path.with_suffix(".pt")):
        losses.append(pipeline.step(tokens, target=tokens))
        optimizer.step()
    stage = pipeline.module
    gradients = {n: p.grad.clone() for n, p in stage.named_parameters() if p.requires_grad}
    return pipeline, (losses, gradients, {n: b.clone() for n, b in stage.named_buffers()})


def run_rank(rank):
    dist.init_process_group("netfold", f"file://{folder}/store", rank=rank, world_size=4)
    results = {}
    for path in sorted(folder.glob("run-*.json")):
        pipeline, results[path.stem] = train(path)
    results["bytes"] = netfold.stats().ring_bytes + netfold.stats().switch_bytes
    short = torch.load(path.with_suffix(".pt"))[0, 1:]
    results["batch"] = refusal(lambda: pipeline.step(short, target=short))
    results["model"] = refusal(lambda: Pipeline(other_model, path, tangle_loss))
    results["ranks"] = refusal(lambda: Pipeline(model, folder / "two-ranks.json", tangle_loss))
    odd_one = folder / ("run-2x2.json" if rank == 2 else "run-1x4.json")
    results["plans"] = refusal(lambda: Pipeline(model, odd_one, tangle_loss))
    torch.save(results, folder / f"rank{rank}.pt")
    dist.destroy_process_group()


export(model), export(other_model)
matching.ExportedModel = lambda module, _: export(module)
torch.multiprocessing.start_processes(run_rank, nprocs=4, start_method="fork")
