"""One rank of test_pipeline.py. It writes what it saw into the folder that holds the plans."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

import netfold
from netfold.errors import InputError
from netfold.torch.pipeline import Pipeline
from tests.mapper.models import tangle, tangle_loss

folder, rank = Path(sys.argv[1]), int(sys.argv[2])
dist.init_process_group("netfold", f"file://{folder}/store", rank=rank, world_size=4)
seen = {}


def refusal(action):
    try:
        action()
    except InputError as error:
        return str(error)


for path in sorted(folder.glob("run-*.json")):
    model, _ = tangle()
    pipeline = Pipeline(model, path, tangle_loss)
    optimizer = torch.optim.SGD(pipeline.parameters(), lr=0.5) if [*pipeline.parameters()] else None
    losses = []
    for tokens in torch.load(path.with_suffix(".pt")):
        losses.append(pipeline.step(tokens, target=tokens))
        if optimizer:
            optimizer.step()
    gradients = {n: p.grad for n, p in pipeline.module.named_parameters() if p.requires_grad}
    seen[path.stem] = (losses, gradients, dict(pipeline.module.named_buffers()))

seen["bytes"] = netfold.stats().ring_bytes + netfold.stats().switch_bytes
seen["batch"] = refusal(lambda: pipeline.step(tokens[1:], target=tokens[1:]))
seen["model"] = refusal(lambda: Pipeline(tangle()[0].eval(), path, tangle_loss))
seen["ranks"] = refusal(lambda: Pipeline(model, folder / "two-ranks.json", tangle_loss))
odd_one = folder / ("run-2x2.json" if rank == 2 else "run-1x4.json")
seen["plans"] = refusal(lambda: Pipeline(model, odd_one, tangle_loss))
torch.save(seen, folder / f"rank{rank}.pt")
dist.destroy_process_group()
