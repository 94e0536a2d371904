"""Runs inside Slurm's allocation, as the tenant: the batch step, and a supervisor on each node.

Batch scripts that an earlier release queued run this module by name. Its name, its arguments and
the keys of NETFOLD_LAYOUT must therefore stay as they are.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from netfold_controller.jobs.runners.job_supervisor import reserve_port, supervise
from netfold_controller.jobs.runners.launch_spec import (
    AttemptOutcome,
    LaunchNode,
    claim,
    insist_on_outcome,
    read_launch_spec,
)
from netfold_controller.jobs.runners.slurm_errors import OUTAGE
from netfold_controller.processes import python_module

_LAYOUT = "NETFOLD_LAYOUT"
_RETRY_S = 5.0
_MORE_GPUS_THAN_A_NODE_HAS = 1024
_NO_STEP = re.compile("Unable to (create step|confirm allocation)")


def tasks_on_each_node(text: str) -> list[int]:
    """Expands Slurm's compressed task counts, in which `2(x3),1` means 2, 2, 2, 1."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return [int(tasks) for tasks, times in runs for _ in range(int(times or 1))]


def _run_slurm(command: list[str], environment: dict[str, str] | None = None) -> str:
    """Returns a command's output. It waits out an outage of Slurm, and exits on other errors."""
    run = partial(subprocess.run, command, env=environment, capture_output=True, text=True)
    while (done := run()).returncode:
        print(done.stderr, end="", file=sys.stderr, flush=True)
        # srun is repeated only if it has started no task.
        is_repeatable = command[0] != "srun" or _NO_STEP.search(done.stderr)
        if not (is_repeatable and OUTAGE.search(done.stderr)):
            sys.exit(done.returncode)
        time.sleep(_RETRY_S)
    return done.stdout


def _scontrol_show(*what: str) -> str:
    return _run_slurm(["scontrol", "--oneliner", "show", *what])


def _all_gpus_to_first_task() -> list[str]:
    """Returns srun's options that undo the binding which `--gpus-per-task` implies."""
    if "gpu" in os.environ.get("SLURM_TRES_BIND", ""):  # Slurm says it so from 23.11.
        return ["--gpu-bind=none"]
    if "SLURM_GPUS_PER_TASK" in os.environ:
        # With `none`, 22.05 leaves CUDA_VISIBLE_DEVICES unset, and ranks take other jobs' GPUs.
        return [f"--gpu-bind=per_task:{_MORE_GPUS_THAN_A_NODE_HAS}"]
    return []


def _run_batch_step(folder: Path) -> None:
    if not claim(folder):
        return
    # Each node's first task starts all its ranks, so it must not be bound to one task's share.
    srun = ["srun", "--kill-on-bad-exit", "--wait=0", "--cpu-bind=none", "--mpi=none"]
    srun += _all_gpus_to_first_task()
    if nodes := read_launch_spec(folder).nodes:
        hosts = [node.host for node in nodes for _ in range(node.ranks)]
        srun += ["--distribution=arbitrary", f"--nodelist={','.join(hosts)}"]
    else:
        hosts = _scontrol_show("hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    address = re.search(r"\bNodeAddr=(\S+)", _scontrol_show("node", hosts[0]))
    signal.signal(signal.SIGTERM, lambda *_: None)  # The supervisors need time to clean up.
    with reserve_port() as port_socket:
        layout = {
            "port": port_socket.getsockname()[1],
            "nodes": [*map(asdict, nodes)],
            "addresses": {hosts[0]: address[1] if address else hosts[0]},
        }
        task = python_module(__spec__.name, folder, "task")
        _run_slurm(srun + task, os.environ | {_LAYOUT: json.dumps(layout)})
    insist_on_outcome(folder, AttemptOutcome("succeeded", 0))


def _nodes_of_step() -> list[LaunchNode]:
    """Only the step's counts heed where the GPUs are. The batch script's follow the CPUs."""
    hosts = _scontrol_show("hostnames", os.environ["SLURM_STEP_NODELIST"]).split()
    counts = tasks_on_each_node(os.environ["SLURM_STEP_TASKS_PER_NODE"])
    return [LaunchNode(host, ranks, host) for host, ranks in zip(hosts, counts, strict=True)]


def _run_task(folder: Path) -> None:
    if os.environ["SLURM_LOCALID"] != "0":
        return
    layout = json.loads(os.environ[_LAYOUT])
    # Ranks inherit variables such as CUDA_VISIBLE_DEVICES. Slurm's variables about the task are
    # dropped, since some libraries would take their rank from them.
    from_slurm = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("SLURM_JOB_") or not name.startswith(("SLURM_", _LAYOUT))
    }
    addresses = layout.get("addresses", {})
    nodes = [
        replace(node, address=addresses.get(node.host, node.address), environment=from_slurm)
        for node in [LaunchNode(**fields) for fields in layout["nodes"]] or _nodes_of_step()
    ]
    index = [node.host for node in nodes].index(os.environ["SLURMD_NODENAME"])
    spec = replace(read_launch_spec(folder), nodes=nodes, account=None)
    supervise(folder, spec, [index], layout["port"])


if __name__ == "__main__":
    if sys.argv[2:] == ["task"]:
        _run_task(Path(sys.argv[1]))
    else:
        _run_batch_step(Path(sys.argv[1]))
