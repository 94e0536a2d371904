"""Trains the model in model.py as a plan says. From this folder:

netfold profile model.py:build -o graph.json
netfold plan graph.json --topology star:4,rate=1Gbit/s --stages 2 --replicas 2 -o plan.json
torchrun --nproc-per-node 4 train.py plan.json
"""

import sys

import torch
import torch.distributed as dist
from model import build

from netfold.torch.pipeline import Pipeline

dist.init_process_group("netfold")
model, _ = build()
pipeline = Pipeline(model, sys.argv[1], torch.nn.functional.cross_entropy)
optimizer = torch.optim.SGD(pipeline.parameters(), lr=0.01)

torch.manual_seed(1)  # every rank sees the same batch
images = torch.randn(pipeline.plan.batch_size, 3, 32, 32)
labels = torch.randint(10, (pipeline.plan.batch_size,))
for step in range(10):
    loss = pipeline.step(images, target=labels)
    optimizer.step()
    if dist.get_rank() == 0:
        print(f"step {step}: loss {loss:.4f}")
dist.destroy_process_group()
