"""Trains one model through the switch and again over the ring, and compares the weights' bits."""

import os

import torch
import torch.distributed as dist

import netfold


def train(path):
    os.environ["NETFOLD_PATH"] = path
    group = dist.new_group(backend="netfold")
    torch.manual_seed(0)
    layers = torch.nn.Linear(64, 100), torch.nn.Tanh(), torch.nn.Linear(100, 1)
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*layers), process_group=group
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    torch.manual_seed(1 + dist.get_rank())
    inputs, losses = torch.randn(16, 64), []
    for _ in range(10):
        losses.append((model(inputs) - inputs[:, :1]).square().mean())
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    return torch.nn.utils.parameters_to_vector(model.parameters())


dist.init_process_group("gloo")
by_switch = train("switch")
assert netfold.stats().switch_bytes >= 10 * 4 * len(by_switch)
assert torch.equal(by_switch, train("ring"))
print("the same bits")
dist.destroy_process_group()
