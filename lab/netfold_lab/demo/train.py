"""An ordinary DDP script. Rank 0 prints a line of JSON for each step, and one at the end."""

import argparse
import hashlib
import json
from dataclasses import asdict

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

import netfold
from netfold_lab.demo.model import Transformer, sample, training_text


def train(backend: str, steps: int, seed: int) -> None:
    dist.init_process_group(backend)
    torch.manual_seed(seed)
    model = DistributedDataParallel(Transformer())
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, foreach=True)
    text, draws = training_text(), torch.Generator().manual_seed(1000 * seed + dist.get_rank())
    for step in range(1, steps + 1):
        inputs, targets = sample(text, 4, model.module.context, draws)
        loss = cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0:
            print(
                json.dumps({"step": step, "loss": loss.item(), **asdict(netfold.stats())}),
                flush=True,
            )

    weights = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
    digests = [""] * dist.get_world_size()
    dist.all_gather_object(digests, hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:16])
    if dist.get_rank() == 0:
        print(json.dumps({"weights": digests}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="netfold")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    train(**vars(parser.parse_args()))
