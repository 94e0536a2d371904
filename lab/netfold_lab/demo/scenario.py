"""The demo's events, and the state that a view of it shows. This module draws nothing."""

import json
import math
import signal
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from netfold.errors import NetfoldError
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.processes import free_port, python_module, spawn, stop
from netfold_controller.supervisor.cluster import Cluster, ControllerOptions, running_cluster
from netfold_controller.supervisor.fabric import Loopback, SwitchOptions
from netfold_lab.load import SyntheticJob
from netfold_lab.ranks import RankProcesses

RANKS, SLOTS = 4, 96
_LINK_BPS = 1e9  # The policy assumes this rate, since so few slots could not fill a faster link.
_FIRST_COME, _BY_WEIGHT = map(PolicyChoice.parse, ("fcfs", "fair,lend=false"))
_SMOOTHING_STEPS = 10
_STEPS_PER_STATUS = 5


@dataclass
class DemoState:
    """What the demo has done so far.

    `losses` and `used_switch` have an entry for each step. `weights` and `ring_weights` have a
    digest of each rank's final weights, from the first run and from the ring-only run.
    """

    steps: int
    phase: str = "starting the switch and the controller"
    step: int = 0
    losses: list[float] = field(default_factory=list)
    stats: dict[str, int] = field(default_factory=dict)
    used_switch: list[bool] = field(default_factory=list)
    status: dict[str, Any] = field(default_factory=dict)
    events: list[str] = field(default_factory=list)
    weights: list[str] = field(default_factory=list)
    ring_weights: list[str] = field(default_factory=list)

    @property
    def loss(self) -> float:
        return statistics.fmean(self.losses[-_SMOOTHING_STEPS:]) if self.losses else math.nan

    @property
    def same_weights(self) -> bool:
        return len(self.weights) == RANKS and len({*self.weights, *self.ring_weights}) == 1


def _torchrun(
    cluster: Cluster, steps: int, path: str, folder: Path
) -> Generator[dict[str, Any], None, None]:
    """Runs the training script on that path, and yields each line of JSON that it prints."""
    where = "--master-addr", "127.0.0.1", "--master-port", free_port()
    script = "-m", "netfold_lab.demo.train", "--steps", steps
    command = python_module("torch.distributed.run", "--nproc-per-node", RANKS, *where, *script)
    settings = {"NETFOLD_PATH": path, "NETFOLD_JOB": "transformer", "OMP_NUM_THREADS": "1"}
    environment = cluster.environment | settings | {"GLOO_SOCKET_IFNAME": "lo"}
    with (folder / f"{path}.log").open("w+") as log:
        process = spawn(
            command, signal.SIGTERM, env=environment, stdout=subprocess.PIPE, stderr=log
        )
        try:
            yield from (json.loads(line) for line in process.stdout or () if line.startswith(b"{"))
            if process.wait():
                log.seek(0)
                raise NetfoldError(f"the training job failed:\n{log.read()[-3000:]}")
        finally:
            stop([process], grace_s=10)


def run_demo(steps: int, show: Callable[[DemoState], None]) -> DemoState:
    """Trains once through the switch, among other jobs and a crash, and once on the ring alone.

    It calls `show` after each change. Raises NetfoldError if a job fails.
    """
    state = DemoState(steps)
    show(state)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="netfold-demo-")))
        fabric = Loopback(SwitchOptions(slots=SLOTS, link_bps=_LINK_BPS))
        options = ControllerOptions(_FIRST_COME)
        cluster = stack.enter_context(running_cluster(fabric, folder / "home", options))
        _train_among_others(state, cluster, folder, show)

        state.phase, state.step = "the same job again, on the ring alone", 0
        show(state)
        for line in stack.enter_context(closing(_torchrun(cluster, steps, "ring", folder))):
            state.step = line.get("step", steps)
            state.ring_weights = line.get("weights", [])
            show(state)
    return state


def _train_among_others(
    state: DemoState, cluster: Cluster, folder: Path, show: Callable[[DemoState], None]
) -> None:
    def start_other_job(name: str, weight: int, steps: int, *collectives: str) -> None:
        load = SyntheticJob(2**18, steps, compute_s=0.1, collectives=collectives)
        settings = {"NETFOLD_JOB": name, "NETFOLD_WEIGHT": str(weight)}
        command, hosts = load.command(folder / name), ["localhost"] * 3
        ranks = RankProcesses(cluster, command, hosts, folder / name, settings)
        other_jobs.append(stack.enter_context(ranks))

    events: dict[float, tuple[str, Callable[[], object]]] = {
        0.05: (
            "a second job arrives, and may borrow the slots while the first computes",
            partial(start_other_job, "second", 1, 100, "all_reduce"),
        ),
        0.25: (
            "a third arrives, with twice the weight, and shards its tensors as FSDP does",
            partial(start_other_job, "third", 2, 50, "reduce_scatter", "all_gather"),
        ),
        0.35: (
            "the policy is changed, to divide the slots by weight",
            partial(cluster.request, "PUT", "/v1/policy", _BY_WEIGHT.model_dump()),
        ),
        0.55: (
            "the switch is killed with SIGKILL, and started again",
            partial(cluster.kill, "s1", down_s=1),
        ),
    }
    event_at_step = {max(1, round(share * state.steps)): event for share, event in events.items()}
    other_jobs: list[RankProcesses] = []
    state.phase = f"training on {RANKS} ranks under torchrun"
    show(state)
    with ExitStack() as stack:
        for line in stack.enter_context(closing(_torchrun(cluster, state.steps, "auto", folder))):
            if "weights" in line:
                state.weights = line["weights"]
                continue
            state.step = line.pop("step")
            state.losses.append(line.pop("loss"))
            state.used_switch.append(line["switch_bytes"] > state.stats.get("switch_bytes", 0))
            state.stats = line
            if state.step in event_at_step:
                description, action = event_at_step[state.step]
                state.events.append(f"step {state.step}: {description}")
                action()
            if state.step % _STEPS_PER_STATUS == 1:
                state.status = cluster.status()
            show(state)
        for ranks in other_jobs:
            ranks.check()
