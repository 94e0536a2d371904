"""Trains the model in model.py as a plan says. From this folder:

netfold profile model.py:build -o graph.json
netfold plan graph.json --topology star:4,rate=1Gbit/s --stages 2 --replicas 2 -o plan.json
torchrun --nproc-per-node 4 train.py plan.json

Give a folder after the plan to keep a checkpoint there. The next run resumes from it.
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from model import build

from netfold.torch.pipeline import Pipeline

dist.init_process_group("netfold")
model, _ = build()
pipeline = Pipeline(model, sys.argv[1], torch.nn.functional.cross_entropy)
optimizer = torch.optim.SGD(pipeline.parameters(), lr=0.01)
checkpoint = Path(sys.argv[2]) if len(sys.argv) > 2 else None
first = pipeline.load(checkpoint, optimizer) if checkpoint and checkpoint.exists() else 0

torch.manual_seed(1)  # every rank sees the same batch
images = torch.randn(pipeline.plan.batch_size, 3, 32, 32)
labels = torch.randint(10, (pipeline.plan.batch_size,))
for step in range(first, first + 10):
    loss = pipeline.step(images, target=labels)
    optimizer.step()
    if dist.get_rank() == 0:
        print(f"step {step}: loss {loss:.4f}")
if checkpoint:
    pipeline.save(checkpoint, optimizer, extra=first + 10)
times = pipeline.measure(images, target=labels)
if dist.get_rank() == 0:
    print(times)
dist.destroy_process_group()
