"""Runs a training script as it is, and then with gloo where it names netfold.

Importing a framework takes far longer than training a tiny model. So a rank imports once, and
forks for each backend, which also keeps one run's global state from the other.
"""

import ast
import multiprocessing
import os
import sys
from pathlib import Path

import torch
import torch._dynamo  # Every optimizer imports this, when it is first used.

import netfold


def _train(source, backend, variables):
    os.environ.update(variables)
    rank, names = os.environ["RANK"], {"__name__": "__main__"}
    exec(source.replace('"netfold"', f'"{backend}"'), names)
    weights = torch.nn.utils.parameters_to_vector(names["model"].parameters()).detach()
    outcome = {"weights": weights, "switch_bytes": netfold.stats().switch_bytes}
    torch.save(outcome, f"{backend}-{rank}.pt")


def run_on_both(script):
    """Saves each run's `model`, and the bytes that a switch summed, as BACKEND-RANK.pt."""
    source = Path(script).read_text()
    imports = [s for s in ast.parse(source).body if isinstance(s, ast.Import | ast.ImportFrom)]
    exec(ast.unparse(ast.Module(imports, [])), {})
    # torchrun's store still holds the first group's keys, so the second gets a store of its own.
    for_gloo = {
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        "MASTER_PORT": os.environ["GLOO_RUN_PORT"],
        "GLOO_SOCKET_IFNAME": os.environ["GLOO_RUN_INTERFACE"],
    }
    for backend, variables in ("netfold", {}), ("gloo", for_gloo):
        forking = multiprocessing.get_context("fork")
        run = forking.Process(target=_train, args=(source, backend, variables))
        run.start()
        run.join()
        if run.exitcode:
            sys.exit(f"{script} failed on {backend}, with exit code {run.exitcode}")
