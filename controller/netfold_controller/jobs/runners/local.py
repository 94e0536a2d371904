"""Runs ranks on this machine: as plain processes, or inside emulated hosts such as Mininet's."""

import fcntl
import os
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from netfold_controller.jobs.placement import HostCapacity, HostPool
from netfold_controller.jobs.runners import job_supervisor, process_tree
from netfold_controller.jobs.runners.fork_server import ForkServer
from netfold_controller.jobs.runners.launch_spec import (
    CANCELLED,
    SPEC_FILE,
    STOP_FILE,
    SUPERVISOR_LOG,
    AttemptOutcome,
    LaunchNode,
    report_outcome,
)
from netfold_controller.jobs.runners.runner import Attempt, AttemptStatus, Runner, read_outcome
from netfold_controller.network import HostConfig, Network
from netfold_controller.processes import python_module
from netfold_controller.turns import in_turns

LOCALHOST = "localhost"
_MIN_SEATS = 16  # Workers mostly wait, so a small machine can try a large job.


class LocalRunner(Runner):
    """Starts one supervisor process for each attempt, and follows it through its folder.

    `seats` overrides the number of workers on each host. An attempt whose supervisor dies without
    an outcome fails, and its remaining processes are killed.
    """

    poll_interval_s = 0.05

    def __init__(self, network: Network, seats: int | None = None) -> None:
        self._emulated: dict[str, HostConfig] = {
            name: host for name, host in network.hosts.items() if host.namespace
        }
        if self._emulated and network.shape:
            all_hosts = HostPool.from_topology(network.shape).hosts
            capacities = {name: all_hosts[name] for name in self._emulated}
        else:
            gpus = len(list(Path("/dev").glob("nvidia[0-9]*")))
            default_seats = max(_MIN_SEATS, os.cpu_count() or 0)
            switch_path = (next(iter(network.switches), ""),)
            capacities = {LOCALHOST: HostCapacity(default_seats, gpus, switch_path)}
        if seats:
            capacities = {name: replace(host, seats=seats) for name, host in capacities.items()}
        self.site = HostPool(capacities)
        self._children: dict[Path, subprocess.Popen[bytes]] = {}
        self._fork_server = ForkServer(job_supervisor.__name__)
        self._forked: set[Path] = set()

    def nodes(self, hosts: Sequence[str], gpus: dict[str, list[int]]) -> list[LaunchNode]:
        return [self._node(host, ranks, gpus[host]) for host, ranks in Counter(hosts).items()]

    def _node(self, name: str, ranks: int, gpus: list[int]) -> LaunchNode:
        host = self._emulated.get(name)
        interface = (host and host.interface) or "lo"
        environment = {"NETFOLD_IFNAME": interface, "GLOO_SOCKET_IFNAME": interface}
        if self.site.hosts[name].gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, gpus))
        if not host:
            return LaunchNode(name, ranks, environment=environment)
        return LaunchNode(name, ranks, str(host.address), str(host.namespace), environment)

    async def advance(self, attempts: Sequence[Attempt]) -> list[AttemptStatus]:
        return [self._advance(attempt) async for attempt in in_turns(attempts)]

    def _advance(self, attempt: Attempt) -> AttemptStatus:
        folder = attempt.folder
        if _has_supervisor(folder):
            if attempt.stopping:
                with suppress(OSError):
                    (folder / STOP_FILE).touch()
            return AttemptStatus()
        if child := self._children.pop(folder, None):
            child.wait()
        elif (folder / SPEC_FILE).exists():
            if attempt.stopping:
                return AttemptStatus(AttemptOutcome("cancelled", CANCELLED))
            try:
                self._start_supervisor(attempt)
            except OSError as error:
                return AttemptStatus(
                    AttemptOutcome("failed", 1, f"it could not be started: {error}")
                )
            return AttemptStatus()
        outcome = read_outcome(folder)
        if folder in self._forked:  # Only the fork server could see its exit code.
            exited_cleanly = False
        elif child:
            exited_cleanly = child.returncode == 0
        else:
            exited_cleanly = outcome is not None
        if not exited_cleanly and process_tree.kill_attempt(folder.name):
            return AttemptStatus()
        self._forked.discard(folder)
        lost = "it was lost: the machine restarted, or its supervisor was killed"
        return AttemptStatus(outcome or AttemptOutcome("failed", 1, lost))

    def _start_supervisor(self, attempt: Attempt) -> None:
        """The supervisor inherits its lock from here, so it never runs without holding it."""
        folder = attempt.folder
        # A tenant's account must not inherit the memory of a process that ran as root.
        may_fork = attempt.spec.launcher == "torchrun" and not attempt.account
        with (folder / SUPERVISOR_LOG).open("ab") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            is_first_try = folder not in self._forked
            if may_fork and is_first_try and self._fork_server.request_fork(folder, log.fileno()):
                self._forked.add(folder)
                return
            self._children[folder] = subprocess.Popen(
                python_module(job_supervisor.__name__, folder),
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


def _has_supervisor(folder: Path) -> bool:
    try:
        with (folder / SUPERVISOR_LOG).open("rb") as log:
            fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def stop_all(spool: Path, reason: str) -> None:
    """Cancels this machine's running attempts, and waits for them. It needs no controller."""
    running = [folder for folder in spool.glob("*") if folder.is_dir() and _has_supervisor(folder)]
    for folder in running:
        with suppress(OSError):
            report_outcome(folder, AttemptOutcome("cancelled", CANCELLED, reason))
    deadline_s = time.monotonic() + 4 * job_supervisor.GRACE_S
    while any(map(_has_supervisor, running)) and time.monotonic() < deadline_s:
        time.sleep(0.02)
