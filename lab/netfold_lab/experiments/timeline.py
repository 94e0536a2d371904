"""Starts a run's jobs and injects its faults, each at its time, on a running cluster."""

import json
import math
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from netfold.collective.protocol.peers import describe_ranks
from netfold_controller.supervisor.cluster import Cluster
from netfold_controller.switches.targets import preset_limits
from netfold_lab.experiments import audit
from netfold_lab.experiments.monitor import RunMonitor
from netfold_lab.experiments.plan import ExperimentRun
from netfold_lab.experiments.record import JobRecord, RunRecord, read_traffic_samples
from netfold_lab.experiments.spec import ExperimentJobSpec, FaultSpec
from netfold_lab.fabrics.emulated import EmulatedFabric
from netfold_lab.load import WRONG_SUM, SyntheticJob
from netfold_lab.ranks import RankProcesses

_TICK_S = 0.02
_HANG_TIMEOUT_S = 10.0  # After one rank fails, the others get this long to fail too.


class RunTimeline:
    """The schedule of one run's jobs and faults. It writes what happens to `record`."""

    def __init__(
        self, run: ExperimentRun, cluster: Cluster, record: RunRecord, folder: Path
    ) -> None:
        self._run, self._cluster, self._record, self._folder = run, cluster, record, folder
        self._jobs = {job.name: job for job in record.jobs}
        self._ranks: dict[str, RankProcesses] = {}
        self._failed_s: dict[str, float] = {}
        self._active_losses: list[FaultSpec] = []
        self._block_bytes = preset_limits(run.spec.target).slot_bytes
        self._stack = ExitStack()
        self._start_at = self._start_s = 0.0

        schedule: list[tuple[float, Callable[[], None]]] = []
        schedule += [(job.start_s, partial(self._start, job)) for job in run.spec.jobs]
        for fault in run.spec.faults:
            schedule.append((fault.at_s, partial(self._inject, fault)))
            if fault.for_s is not None and fault.kill not in self._jobs:
                schedule.append((fault.at_s + fault.for_s, partial(self._repair, fault)))
        self._schedule = sorted(schedule, key=lambda entry: entry[0])

    @property
    def _now_s(self) -> float:
        return time.monotonic() - self._start_s

    def execute(self, on_progress: Callable[[float, int], None]) -> None:
        """Follows the schedule until every job has ended, or the run's time limit has passed.

        `on_progress` gets the time and the number of jobs that have ended. After Ctrl-C the jobs
        are stopped, and the record holds what had happened by then.
        """
        monitor, unfinished = RunMonitor(self._cluster, self._record), "interrupted"
        self._start_at, self._start_s = time.time(), time.monotonic()
        try:
            with self._stack:
                while (ended := self._collect_ended_jobs()) < len(self._jobs):
                    if self._now_s > self._run.spec.time_limit_s:
                        unfinished = "out of time"
                        break
                    while self._schedule and self._schedule[0][0] <= self._now_s:
                        self._schedule.pop(0)[1]()
                    monitor.sample(self._now_s, self._rank0_pids())
                    on_progress(self._now_s, ended)
                    time.sleep(_TICK_S)
        finally:
            self._record.length_s = self._now_s
            for name, job in self._jobs.items():
                if job.outcome == "running":
                    job.outcome = unfinished
                if ranks := self._ranks.get(name):
                    job.counts = read_traffic_samples(ranks.folder / "trace.jsonl", self._start_at)
        if self._run.spec.churn:
            self._record.findings += audit.leftovers(self._cluster)
            self._record.findings += audit.growth(self._record.usage)

    def _rank0_pids(self) -> dict[str, int]:
        running = (name for name in self._ranks if self._jobs[name].outcome == "running")
        return {name: self._ranks[name].processes[0].pid for name in running}

    def _start(self, job: ExperimentJobSpec) -> None:
        # A job's name may hold any character, so its folder is named by its number.
        folder = self._folder / f"job{list(self._jobs).index(job.name) + 1}"
        seed = self._run.spec.seed + self._run.repeat
        deadline_at = None if job.deadline_s is None else time.time() + job.deadline_s
        settings = {
            "JOB": job.name,
            "SEED": seed,
            "PATH": job.path,
            "RING_ORDER": job.ring_order,
            "LANE_BITS": job.lane_bits,
            "BLOCK_BYTES": self._block_bytes,
            "WEIGHT": job.weight,
            "DEADLINE": deadline_at and datetime.fromtimestamp(deadline_at, UTC).isoformat(),
            "STEPS": job.steps or (job.load and job.load.steps),
            "MIN_SLOTS": job.min_slots,
            "MAX_SLOTS": job.max_slots,
            "TRACE": folder / "trace.jsonl",
        }
        environment = {f"NETFOLD_{k}": str(v) for k, v in settings.items() if v is not None}
        command = list(job.command or [])
        if job.load:
            load = SyntheticJob(**dict(job.load), seed=seed)
            command = load.command(self._cluster.home / folder.name)
        elif command[0] in ("python", "python3"):
            command[0] = sys.executable
        hosts, record = self._run.hosts_of(job), self._jobs[job.name]
        record.outcome, record.deadline_s = "running", deadline_at and deadline_at - self._start_at
        try:
            ranks = RankProcesses(
                self._cluster,
                command,
                hosts,
                folder,
                environment | job.environment,
                cwd=self._run.folder,
            )
        except OSError as error:
            record.outcome = f"failed: cannot run {command[0]}: {error.strerror}"
        else:
            self._ranks[job.name] = self._stack.enter_context(ranks)

    def _collect_ended_jobs(self) -> int:
        """Records the jobs that have just ended, and returns how many have ended in all."""
        for name, ranks in self._ranks.items():
            if self._jobs[name].outcome != "running":
                continue
            if any(ranks.exit_codes):
                self._failed_s.setdefault(name, self._now_s)
            if self._now_s > self._failed_s.get(name, math.inf) + _HANG_TIMEOUT_S:
                # Without a trace the ranks are still at the rendezvous, which is not a hang.
                if ranks.running and (ranks.folder / "trace.jsonl").exists():
                    late = [rank for rank, code in enumerate(ranks.exit_codes) if code is None]
                    self._record.findings.append(f"{name}: {describe_ranks(late)} hung")
                ranks.stop()
            if not ranks.running:
                self._record.findings += _record_outcome(self._jobs[name], ranks)
        return sum(job.outcome not in ("running", "not started") for job in self._jobs.values())

    def _inject(self, fault: FaultSpec) -> None:
        if fault.kill is None:
            self._active_losses.append(fault)
            self._apply_losses(fault)
        elif fault.kill not in self._jobs:
            self._cluster.kill(fault.kill, down_s=math.inf)
        elif ranks := self._ranks.get(fault.kill):
            ranks.processes[fault.rank].send_signal(signal.SIGKILL)
        self._record.events.append((round(self._now_s, 3), self._describe(fault)))

    def _repair(self, fault: FaultSpec) -> None:
        if fault.kill is None:
            self._active_losses.remove(fault)
            self._apply_losses(fault)
        else:
            self._cluster.restart_now(fault.kill)
        text = f"restart {fault.kill}" if fault.kill else f"end of {self._describe(fault)}"
        self._record.events.append((round(self._now_s, 3), text))

    def _apply_losses(self, changed: FaultSpec) -> None:
        """Of the faults that are in force on a link, the latest counts."""
        fabric = self._cluster.fabric
        assert isinstance(fabric, EmulatedFabric)
        for link in self._run.links_of(changed):
            faults = (f for f in self._active_losses if link in self._run.links_of(f))
            losses = [link.loss, *(1.0 if fault.loss is None else fault.loss for fault in faults)]
            fabric.set_loss(link, losses[-1])

    def _describe(self, fault: FaultSpec) -> str:
        if fault.kill in self._jobs:
            return f"kill {fault.kill} rank {fault.rank}"
        if fault.kill:
            return f"kill {fault.kill}"
        link = "-".join(fault.cut or fault.link or ())
        if fault.loss is None:
            return f"cut {link}"
        return f"{100 * fault.loss:g}% loss {link}".strip()


def _record_outcome(job: JobRecord, ranks: RankProcesses) -> list[str]:
    """Sets the job's outcome. Returns its wrong sums, which count even if a rank was killed."""
    last_lines = [
        (ranks.log_path(rank).read_text(errors="replace").strip().splitlines() or [""])[-1]
        for rank in range(job.workers)
    ]
    failures = [(rank, code) for rank, code in enumerate(ranks.exit_codes) if code]
    if failures:
        # A rank that exited by itself says why, and one that was killed does not.
        rank, code = next((failure for failure in failures if failure[1] > 0), failures[0])
        outcome = f"failed: rank {rank} exited with {code}: {last_lines[rank][:200]}"
        job.outcome = outcome.rstrip(": ")
        return [f"{job.name}: {line}" for line in last_lines if WRONG_SUM in line]
    job.outcome = "finished"
    with suppress(ValueError, LookupError, TypeError):  # Only a synthetic job reports these.
        reports = [json.loads(line) for line in last_lines]
        job.step_s, job.digest = float(reports[0]["step_s"]), str(reports[0]["digest"])
        if any(report["digest"] != job.digest for report in reports):
            job.outcome = "failed: the ranks' sums differ"
    return []
