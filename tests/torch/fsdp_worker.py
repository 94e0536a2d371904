"""Trains under FSDP2 and HSDP, while the switch is killed and then on the ring.

fsdp_worker.py FSDP|HSDP [MODEL]. Rank 0 prints each run's weights' digest and counters, as JSON.
"""

import hashlib
import json
import os
import signal
import sys
import threading
import time
from dataclasses import asdict

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import cross_entropy

import netfold
from netfold_lab.benchmarks.train import load_model, repeated_layers
from netfold_lab.demo.model import sample_batch, training_text

MAX_STEPS = 100
DEVICE = os.environ.get("DEVICE", "cpu")


def kill_switch_once_used():
    before = netfold.stats().switch_bytes
    while netfold.stats().switch_bytes < before + 2**20:
        time.sleep(0.001)
    os.kill(int(os.environ["SWITCH_PID"]), signal.SIGKILL)


def steps_until_fallback():
    """On loopback, few collectives overlap, so it may be some steps before one takes the switch."""
    yield 0
    if dist.get_rank() == 0:
        threading.Thread(target=kill_switch_once_used, daemon=True).start()
    for step in range(1, MAX_STEPS):
        fallbacks = torch.tensor(netfold.stats().fallbacks)
        dist.all_reduce(fallbacks)
        yield step
        if fallbacks:
            return


def train(path, steps, is_hybrid, name):
    os.environ["NETFOLD_PATH"] = path
    shape, names = ((2, 2), ("replicate", "shard")) if is_hybrid else ((4,), ("shard",))
    mesh = init_device_mesh(
        DEVICE, shape, mesh_dim_names=names, backend_override=dict.fromkeys(names, "netfold")
    )
    torch.manual_seed(0)
    model = load_model(name, tokens=8, width=256, layers=3)
    for module in (*repeated_layers(model), model):
        fully_shard(module, mesh=mesh)
    model._set_unshard_async_op(DEVICE == "cpu")  # or else no two collectives overlap there
    optimizer, before = torch.optim.SGD(model.parameters(), 0.01), asdict(netfold.stats())
    text, generator = training_text(), torch.Generator().manual_seed(dist.get_rank())
    losses = []
    for _ in steps:
        inputs, targets = (each.to(DEVICE) for each in sample_batch(text, 1, 8, generator))
        outputs = model(inputs)
        loss = cross_entropy(getattr(outputs, "logits", outputs)[0], targets[0])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    counts = {key: value - before[key] for key, value in asdict(netfold.stats()).items()}
    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.full_tensor().detach().cpu().numpy().tobytes())
    return {"weights": digest.hexdigest(), "losses": losses, **counts}


if __name__ == "__main__":
    torch.use_deterministic_algorithms(DEVICE != "cpu")
    dist.init_process_group("gloo")
    kind, name = sys.argv[1], sys.argv[2] if sys.argv[2:] else None
    killed = train("auto", steps_until_fallback(), kind == "HSDP", name)
    on_ring = train("ring", range(len(killed["losses"])), kind == "HSDP", name)
    if dist.get_rank() == 0:
        print(json.dumps([on_ring, killed]))
    dist.destroy_process_group()
