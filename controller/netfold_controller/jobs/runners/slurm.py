"""Hands attempts to Slurm, which queues them and starts them on its nodes.

The Slurm job's comment holds the name of the attempt's folder. Nothing needs to be stored after
`sbatch`, so a controller that is killed at that moment still finds the job when it restarts.
"""

import asyncio
import math
import os
import pwd
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from netfold.errors import InputError, NetfoldError
from netfold.jobs.spec import JobSpec
from netfold_controller.jobs.placement import HostCapacity, HostPool
from netfold_controller.jobs.queue import StartForecast
from netfold_controller.jobs.runners import slurm_node
from netfold_controller.jobs.runners.launch_spec import (
    CANCELLED,
    CLAIMED_FILE,
    OUTCOME_FILE,
    SPEC_FILE,
    TIMED_OUT,
    AttemptOutcome,
    LaunchNode,
    LaunchSpec,
)
from netfold_controller.jobs.runners.logs import LAUNCHER, read_own_file
from netfold_controller.jobs.runners.runner import Attempt, AttemptStatus, Runner, read_outcome
from netfold_controller.jobs.runners.slurm_errors import OUTAGE, QUEUE_IS_FULL
from netfold_controller.processes import python_module
from netfold_controller.turns import in_turns

_COMMAND_TIMEOUT_S = 20.0
_WAITING = {"PENDING", "CONFIGURING"}
_ENDED = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL"}
_ENDED |= {"DEADLINE", "OUT_OF_MEMORY"}
_MIN_INTERVAL_S, _MAX_INTERVAL_S = 1.0, 30.0
_SUBMISSIONS_A_ROUND = 8  # of one account, so that its long queue does not hold up the others
_SLURM_LOG = f"{LAUNCHER}_slurm.0.log"
_NOT_SUBMITTED = AttemptStatus(pending_reason="it is being handed to Slurm")
_QUEUE_IS_FULL = AttemptStatus(pending_reason="its account has all the jobs that Slurm allows")


class SlurmUnavailableError(NetfoldError):
    """Slurm does not answer at the moment, so the call may succeed later."""


class _SlurmJob(NamedTuple):
    id: str
    state: str
    start: str
    nodes: str
    reason: str


class _Signs(NamedTuple):
    """What is known of an attempt without asking Slurm."""

    has_started: bool
    has_ended: bool
    stopping: bool

    @classmethod
    def of(cls, attempt: Attempt) -> "_Signs":
        has_spec, has_outcome = (
            os.path.lexists(attempt.folder / name) for name in (SPEC_FILE, OUTCOME_FILE)
        )
        return cls(not has_spec, has_outcome, attempt.stopping)


@dataclass
class _AccountPoll:
    """What Slurm last said of one account's attempts, and when to ask again.

    Each call of `squeue` takes a lock in slurmctld. So the interval doubles while nothing happens,
    and the spool, where attempts leave signs of their start and end, says when to ask sooner.
    """

    statuses: dict[Path, AttemptStatus] = field(default_factory=dict)
    signs: dict[Path, _Signs] = field(default_factory=dict)
    cancelled_ids: set[str] = field(default_factory=set)
    failure: str = ""
    asked_s: float = -math.inf
    interval_s: float = 0

    def begins(self, signs: dict[Path, _Signs]) -> bool:
        """Takes the newest signs, and returns whether Slurm is to be asked now."""
        if not signs.items() <= self.signs.items():
            self.hurry()
        self.signs = signs
        if time.monotonic() < self.asked_s + self.interval_s:
            return False
        self.asked_s = time.monotonic()
        self.interval_s = min(_MAX_INTERVAL_S, max(_MIN_INTERVAL_S, 2 * self.interval_s))
        return True

    def hurry(self) -> None:
        self.interval_s = 0  # The runner's own interval still applies.


class SlurmRunner(Runner):
    """Submits each attempt with `sbatch`, adding the operator's `options`, and polls `squeue`.

    The constructor raises InputError if Slurm's commands are not installed. While Slurm is down,
    `advance` raises SlurmUnavailableError and no job is failed for it.
    """

    poll_interval_s = 1.0
    has_own_queue = True
    site = HostPool({"slurm": HostCapacity(seats=2**31, gpus=2**40)})

    def __init__(self, spool: Path, options: Sequence[str] = ()) -> None:
        for program in ("sbatch", "squeue", "scancel"):
            if not shutil.which(program):
                raise InputError(f"--runner slurm: {program} is not on PATH; install slurm-client")
        self._spool, self._options = spool, options
        self._polls: dict[int | None, _AccountPoll] = {}  # by uid

    async def forecast(self, spec: JobSpec, account: str | None) -> StartForecast:
        for path in (sys.executable, self._spool) if account else ():
            try:
                await _run(["test", "-x", str(path)], account)
            except InputError:
                raise InputError(
                    f"the account {account} cannot reach {path}; the operator must put netfold"
                    " and --spool where every account on every node can"
                ) from None
        try:
            command = [*self._sbatch(spec), "--test-only"]
            answer = (await _run(command, account, "#!/bin/sh\n")).stderr
        except SlurmUnavailableError as error:
            return StartForecast(None, (), str(error))
        except InputError as error:
            if not QUEUE_IS_FULL.search(str(error)):
                raise
            answer = ""
        found = re.search(r"to start at (\d+) .* on nodes (\S+)", answer)
        if not found:
            return StartForecast(None, (), "Slurm gives no estimate")
        return StartForecast(
            float(found[1]), tuple(spec.hosts) or (found[2],), "it is in Slurm's queue"
        )

    def nodes(self, hosts: Sequence[str], gpus: dict[str, list[int]]) -> list[LaunchNode]:
        """Returns no nodes unless the job names its hosts. `slurm_node` then asks Slurm."""
        return [LaunchNode(host, ranks) for host, ranks in Counter(hosts).items()]

    def prepare(self, folder: Path, spec: LaunchSpec) -> None:
        if folder.exists() and folder.stat().st_uid != os.geteuid():
            if not os.path.lexists(folder / SPEC_FILE):
                return
            shutil.rmtree(folder)  # Root must not write into a folder that a tenant owns.
        super().prepare(folder, spec)
        if spec.account:
            account = pwd.getpwnam(spec.account)
            for path in (folder / SPEC_FILE, folder):
                os.chown(path, account.pw_uid, account.pw_gid)

    async def advance(self, attempts: Sequence[Attempt]) -> list[AttemptStatus]:
        signs: defaultdict[int | None, dict[Path, _Signs]] = defaultdict(dict)
        async for attempt in in_turns(attempts):
            signs[_owner(attempt.folder)][attempt.folder] = _Signs.of(attempt)
        self._polls = {owner: self._polls.get(owner) or _AccountPoll() for owner in signs}
        statuses: dict[Path, AttemptStatus] = {}
        for owner, poll in self._polls.items():
            if poll.begins(signs[owner]):
                try:
                    await self._refresh(
                        poll, owner, [a for a in attempts if a.folder in poll.signs]
                    )
                except NetfoldError as error:
                    poll.failure = str(error)
            if poll.failure:
                raise SlurmUnavailableError(poll.failure)
            statuses |= poll.statuses
        return [statuses.get(attempt.folder, _NOT_SUBMITTED) for attempt in attempts]

    async def _refresh(self, poll: _AccountPoll, owner: int | None, own: list[Attempt]) -> None:
        entries = await _jobs_by_comment(owner) if owner is not None else {}
        poll.failure, submissions = "", 0
        poll.statuses = {folder: s for folder, s in poll.statuses.items() if folder in poll.signs}
        poll.cancelled_ids &= {entry.id for same in entries.values() for entry in same}
        async for attempt in in_turns(own):
            known = entries.get(_comment(attempt), [])
            if known or attempt.stopping or not os.path.lexists(attempt.folder / SPEC_FILE):
                poll.statuses[attempt.folder] = await _follow(attempt, known, poll.cancelled_ids)
            elif submissions < _SUBMISSIONS_A_ROUND:
                submissions += 1
                poll.statuses[attempt.folder] = await self._submit(attempt)
                if poll.statuses[attempt.folder] is _QUEUE_IS_FULL:
                    submissions = _SUBMISSIONS_A_ROUND
                else:
                    poll.hurry()

    async def _submit(self, attempt: Attempt) -> AttemptStatus:
        """The script holds no text of the tenant's, which is all in the spec and the arguments."""
        folder = attempt.folder
        script = f"#!/bin/sh\nexec {shlex.join(python_module(slurm_node.__name__, folder))}\n"
        where = [f"--chdir={folder}", f"--output={_SLURM_LOG}", f"--comment={_comment(attempt)}"]
        try:
            await _run([*self._sbatch(attempt.spec), *where], attempt.account, script)
        except InputError as error:
            if QUEUE_IS_FULL.search(str(error)):
                return _QUEUE_IS_FULL
            return AttemptStatus(AttemptOutcome("failed", 1, str(error)))
        return AttemptStatus(pending_reason="it is in Slurm's queue")

    def _sbatch(self, spec: JobSpec) -> list[str]:
        command = ["sbatch", *self._options, f"--job-name={spec.name}", "--no-requeue"]
        command += [f"--ntasks={spec.workers}"]
        if spec.gpus:
            command += [f"--gpus-per-task={spec.gpus}"]
        if spec.time_limit_s:  # The supervisor enforces the exact limit.
            command += [f"--time={math.ceil(spec.time_limit_s / 60) + 1}"]
        if spec.hosts:
            command += ["--distribution=arbitrary", f"--nodelist={','.join(spec.hosts)}"]
        return command


def _owner(folder: Path) -> int | None:
    """Returns the uid that owns an attempt's folder, and so its job in Slurm."""
    try:
        return folder.stat().st_uid
    except FileNotFoundError:
        return None


async def _jobs_by_comment(uid: int) -> dict[str, list[_SlurmJob]]:
    """Only with a single user does slurmctld itself leave out the rest of the cluster's jobs."""
    # A comment may hold line ends and bars, so the separator is random.
    separator = f"|{secrets.token_hex(4)}|"
    columns = separator.join(["%i", "%T", "%S", "%N", "%r", "%k"])
    options = ["--all", f"--user={uid}", "--states=all", "--noheader", f"--format={columns}"]
    entries = defaultdict(list)
    async for line in in_turns((await _run(["squeue", *options])).stdout.splitlines()):
        if len(fields := line.split(separator)) == len(_SlurmJob._fields) + 1:
            entries[fields[-1]].append(_SlurmJob(*fields[:-1]))
    return entries


async def _follow(attempt: Attempt, entries: list[_SlurmJob], cancelled: set[str]) -> AttemptStatus:
    """Returns the status of an attempt that needs no `sbatch`, and cancels it if it is stopping."""
    folder = attempt.folder
    if live := [entry for entry in entries if entry.state not in _ENDED]:
        if attempt.stopping and (ids := {entry.id for entry in live} - cancelled):
            await _run(["scancel", *ids])
            cancelled |= ids
        entry = min(live, key=lambda entry: entry.state in _WAITING)
        if entry.state in _WAITING:
            return AttemptStatus(None, f"Slurm's job {entry.id} is pending ({entry.reason})")
        return _status(attempt, entry, None)
    if not entries and os.path.lexists(folder / SPEC_FILE):
        return AttemptStatus(AttemptOutcome("cancelled", CANCELLED))
    with suppress(OSError):
        (folder / CLAIMED_FILE).unlink()
    entry = entries[0] if entries else _SlurmJob("", "forgotten", "", "", "")
    outcome = read_outcome(folder)
    if not outcome or entry.state in ("TIMEOUT", "PREEMPTED", "NODE_FAIL"):
        outcome = _outcome_from_slurm(folder, entry.state)
    return _status(attempt, entry, outcome)


def _comment(attempt: Attempt) -> str:
    return f"netfold-{attempt.folder.name}"


def _status(attempt: Attempt, entry: _SlurmJob, outcome: AttemptOutcome | None) -> AttemptStatus:
    started_at = float(entry.start) if entry.nodes and entry.start.isdecimal() else None
    hosts = tuple(attempt.spec.hosts) or ((entry.nodes,) if entry.nodes else ())
    return AttemptStatus(outcome, hosts=hosts, started_at=started_at)


def _outcome_from_slurm(folder: Path, state: str) -> AttemptOutcome:
    if state == "CANCELLED":
        return AttemptOutcome("cancelled", CANCELLED, "it was cancelled in Slurm")
    if state == "TIMEOUT":
        return AttemptOutcome("timed_out", TIMED_OUT, "it reached Slurm's time limit")
    message = read_own_file(folder, _SLURM_LOG, 0, 2**16).decode(errors="replace")[-300:]
    return AttemptOutcome(
        "failed", 1, " ".join([f"Slurm's job ended as {state}.", *message.split()])
    )


async def _run(
    command: list[str], account: str | None = None, script: str = ""
) -> "subprocess.CompletedProcess[str]":
    """Runs a command of Slurm's, as `account` if one is given.

    Raises InputError if Slurm refuses it, and SlurmUnavailableError if Slurm does not answer.
    """
    program = command[0]
    # sbatch passes its environment on to the job, so it gets nothing else of the controller's.
    environment = {name: os.environ[name] for name in ("PATH", "SLURM_CONF") if name in os.environ}
    environment["SLURM_TIME_FORMAT"] = "%s"
    if account:
        try:
            switch_user = [f"--reuid={account}", f"--regid={pwd.getpwnam(account).pw_gid}"]
        except KeyError:
            raise InputError(f"the account {account} is gone") from None
        command = ["setpriv", *switch_user, "--init-groups", "--", *command]
    try:
        done = await asyncio.to_thread(
            subprocess.run,
            command,
            input=script,
            env=environment,
            cwd="/",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_COMMAND_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else "it timed out"
        raise SlurmUnavailableError(f"Slurm does not answer {program}: {cause}") from None
    if done.returncode:
        message = " ".join(done.stderr.split())[-300:]
        if OUTAGE.search(message):
            raise SlurmUnavailableError(f"Slurm does not answer: {message}")
        raise InputError(f"Slurm refuses it: {message}")
    return done
