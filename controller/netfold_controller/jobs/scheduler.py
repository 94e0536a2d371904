"""Takes jobs from submission to their end: from the store to the queue, and on to a runner.

Every change is stored before it is acknowledged or acted on, and a runner's steps are safe to
repeat. So a controller that is killed at any moment loses no job and starts none twice.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from pathlib import Path

from netfold.collective.control.messages import Progress
from netfold.errors import InputError, NetfoldError
from netfold.jobs.spec import JobSpec
from netfold_controller.event_log import EventLog
from netfold_controller.jobs.admission import admit
from netfold_controller.jobs.ids import JobIds
from netfold_controller.jobs.launching import JobOptions, launch_spec_for
from netfold_controller.jobs.placement import choose_gpus
from netfold_controller.jobs.queue import HALF_LIFE_S, Queue, QueuedJob, StartForecast, TenantShare
from netfold_controller.jobs.records import Job, JobMeasurements, JobTable, State
from netfold_controller.jobs.runners.launch_spec import CANCELLED, AttemptOutcome
from netfold_controller.jobs.runners.runner import Attempt, AttemptStatus
from netfold_controller.jobs.spool import prune
from netfold_controller.jobs.tenants import NotFoundError, TenantTable, hash_token, new_token
from netfold_controller.jobs.usage import UsageRecorder, UsageTotals, add_usage, attempt_usage
from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.manager import MemoryManager
from netfold_controller.memory.quotas import TenantLimits
from netfold_controller.store import Store
from netfold_controller.turns import in_turns

MAX_WAITING_JOBS = 20_000  # jobs of one tenant
_IDLE_POLL_S = 1.0
_MAX_STARTS_PER_ROUND = 16  # Placing more at once would delay heartbeats.
_PRUNE_EVERY_S = 3600.0


class Scheduler:
    """The scheduler accepts jobs, starts them when the queue allows, and records their ends.

    The API calls `submit`, `cancel` and the queries, and the controller calls `advance` in a loop.
    A new scheduler resumes the unfinished jobs that it finds in the store. A method that cannot
    write the store raises StoreError, and the change that it was storing is not made.
    """

    def __init__(
        self,
        options: JobOptions,
        store: Store,
        manager: MemoryManager,
        event_log: EventLog,
        now_at: Callable[[], float],
    ) -> None:
        self.options, self._runner, self._store = options, options.runner, store
        self._manager, self._event_log, self._now_at = manager, event_log, now_at
        self.table, self.tenants = JobTable(store), TenantTable(store, options.trust_tenants)
        self.queue = Queue(self._runner.site)
        self.launched: dict[str, Job] = {}  # the jobs that the runner has, by id
        self.by_token_hash: dict[str, str] = {}
        self.counts = self.table.counts()
        self.wakeup = asyncio.Event()
        self._ids = JobIds(store, options.spool)
        self._admitting = defaultdict[str, asyncio.Lock](asyncio.Lock)  # by tenant
        self._end_events: dict[str, asyncio.Event] = {}
        self._usage = UsageRecorder(store, manager, now_at())
        self._scheduled_at, self._pruned_at = now_at(), -math.inf
        self._needs_scheduling = True

        for job in self.table.ended_since(now_at() - 5 * HALF_LIFE_S):
            if job.started_at and job.ended_at:
                self.queue.add_past_usage(
                    job.tenant, job.spec.workers, job.started_at, job.ended_at
                )
        for job in self.table.unfinished():
            if job.token_hash:
                self.launched[job.id], self.by_token_hash[job.token_hash] = job, job.id
                self.queue.mark_running(self._request(job), job.hosts, job.started_at or now_at())
            else:
                self.queue.add(self._request(job))
        self.apply_tenant_settings()

    # Requests

    def apply_tenant_settings(self) -> None:
        """Passes the tenants' weights and quotas on. Call it after any change to a tenant."""
        tenants = self.tenants.by_name.values()
        self.queue.shares = {t.name: TenantShare(t.weight, t.max_workers) for t in tenants}
        self._manager.allowances = {
            t.name: TenantLimits(t.weight, t.max_slots, t.max_members) for t in tenants
        }
        self._reschedule()

    def find(self, job_id: str, tenant: str | None) -> Job:
        """Returns the job. Raises NotFoundError if there is none, or it is another tenant's."""
        job = self.launched.get(job_id) or self.table.get(job_id)
        if not job or tenant not in (None, job.tenant):
            raise NotFoundError(f"there is no job {job_id}; `netfold ps` lists them")
        return job

    def reason(self, job: Job) -> str:
        """Returns the sentence that explains the job's state to its owner."""
        if job.id in self.queue.waiting:
            return "; ".join(filter(None, [job.reason, self.queue.why_waiting(job.id)]))
        return "it is being stopped" if job.stopping and not job.ended_at else job.reason

    async def _admit(self, tenant: str, spec: JobSpec) -> tuple[Job, StartForecast | None]:
        """Raises InputError for a job that could never run."""
        account = self.tenants.account_for(tenant)
        job = admit(tenant, spec, self._manager, self._now_at())
        if refusal := self.queue.refusal(self._request(job)):
            raise InputError(f"the job can never fit: {refusal}")
        async with self._admitting[tenant]:  # The runner may start a process for each.
            return job, await self._runner.forecast(spec, account)

    async def forecast(self, tenant: str, spec: JobSpec) -> tuple[Job, StartForecast]:
        """Predicts a job's start without storing it. Raises InputError as `submit` does."""
        job, from_runner = await self._admit(tenant, spec)
        request = self._request(job.with_changes(id="new"))
        async with self._admitting[tenant]:  # Each forecast has a copy of the queue.
            rounds = self.queue.forecast(request, job.submitted_at, self._event_log.free_slots())
            *_, from_queue = [known async for known in in_turns(rounds)]
        if from_runner and from_queue.reason:
            start_at = None
            if from_queue.start_at and from_runner.start_at:
                start_at = max(from_queue.start_at, from_runner.start_at)
            return job, StartForecast(start_at, from_runner.hosts, from_queue.reason)
        return job, from_runner or from_queue

    async def submit(self, tenant: str, spec: JobSpec, key: str | None) -> Job:
        """Stores and queues a job. Raises InputError if the job could never run.

        `key` makes the call idempotent: a second call with the same key returns the first job.
        """
        if key and (known := self.table.by_key(tenant, key)):
            return known
        job, _ = await self._admit(tenant, spec)
        if key and (known := self.table.by_key(tenant, key)):  # A retry overtook this call.
            return known
        if self.queue.count_waiting(tenant) >= MAX_WAITING_JOBS:
            raise InputError(
                f"a tenant may have {MAX_WAITING_JOBS:,} jobs waiting; let some finish"
            )
        self.tenants.account_for(tenant)  # It may have been revoked during the wait.
        job = job.with_changes(id=str(self._ids.last + 1))
        self.table.insert(job, key)
        self._ids.mark_used(int(job.id))
        self.counts[tenant, job.state] += 1
        self.queue.add(self._request(job))
        self._reschedule()
        return job

    def cancel(self, job: Job, reason: str = "it was cancelled") -> Job:
        """Ends a waiting job at once, or marks a launched job to be stopped by its runner."""
        if job.id in self.launched:
            job = job.with_changes(stopping=True, reason=reason)
            self._save(job, urgent=True)
            self.wakeup.set()
        elif job.ended_at is None:
            job = self._end(job, AttemptOutcome("cancelled", CANCELLED, reason, self._now_at()))
        return job

    async def revoke(self, tenant: str) -> None:
        """Revokes the tenant's token and cancels its jobs.

        If the controller crashes part of the way through, each remaining job is cancelled when it
        reaches the front of the queue.
        """
        reason = "its tenant was revoked"
        for job in [job for job in self.launched.values() if job.tenant == tenant]:
            self.cancel(job, reason)
        self.tenants.revoke(tenant)
        async for request in in_turns(
            [r for r in self.queue.waiting.values() if r.tenant == tenant]
        ):
            self.cancel(self.find(request.id, tenant), reason)

    async def wait_until_ended(self, job: Job, timeout_s: float) -> None:
        """Returns when the job has ended or the time is up, whichever is first."""
        if job.ended_at is None and timeout_s:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._end_events.setdefault(job.id, asyncio.Event()).wait()

    def record_heartbeat(self, group: GroupRecord, before: Progress | None) -> None:
        """Records a group's heartbeat in its tenant's usage and its job's measurements.

        `before` is the group's previous report, or None if the group is new.
        """
        self._usage.count_bytes(group, before)
        if (job := self.launched.get(group.owner.job_id)) and group.progress.step_bytes:
            measured = JobMeasurements.of(group)
            if measured.total_bytes >= job.measured.total_bytes:
                self.launched[job.id] = job.with_changes(measured=measured)

    def usage(self, since: date | None) -> UsageTotals:
        """Returns each tenant's usage from a day until now, including its running jobs."""
        return self._usage.totals(since, self.launched.values(), self._now_at())

    def shift_clock(self, step_s: float) -> None:
        """Keeps waits, run times and usage true, when the date has been set."""
        self._scheduled_at += step_s
        self._pruned_at += step_s
        self._usage.shift_clock(step_s)
        self.queue.shift_clock(step_s)
        for job in self.launched.values():
            self.launched[job.id] = job.with_changes(
                submitted_at=job.submitted_at + step_s,
                started_at=job.started_at and job.started_at + step_s,
            )

    # The loop

    @property
    def poll_interval_s(self) -> float:
        return self._runner.poll_interval_s if self.launched else _IDLE_POLL_S

    async def advance(self) -> list[str]:
        """Runs one round: it launches the jobs that fit, and polls the runner for the others.

        Returns the ids of the groups whose jobs have ended, so that the caller can free their
        slots. Raises NetfoldError if the store, the spool or the runner fails; the next round tries
        again.
        """
        now_at = self._now_at()
        try:
            if self._needs_scheduling or now_at - self._scheduled_at >= _IDLE_POLL_S:
                self._needs_scheduling, self._scheduled_at = False, now_at
                await self._launch_what_fits(now_at)
        finally:  # Running jobs are polled even if a full disk stops every launch.
            await self._poll_runner()
        self._usage.count_slots(now_at := self._now_at())
        if now_at - self._pruned_at > _PRUNE_EVERY_S:
            self._pruned_at, unfinished = now_at, {*self.launched, *self.queue.waiting}
            await asyncio.to_thread(prune, self.options.spool, unfinished, now_at)
        return [
            group.id
            for group in self._manager.groups.values()
            if group.owner.job_id and group.owner.job_id not in self.launched
        ]

    def _reschedule(self) -> None:
        self._needs_scheduling = True
        self.wakeup.set()

    def _request(self, job: Job) -> QueuedJob:
        spec = job.spec
        hosts = () if self._runner.has_own_queue else tuple(spec.hosts)
        limit_s = spec.time_limit_s or math.inf
        sizes = spec.workers, spec.gpus, spec.priority
        return QueuedJob(job.id, job.tenant, *sizes, job.submitted_at, limit_s, hosts)

    async def _launch_what_fits(self, now_at: float) -> None:
        if not self.queue.waiting:
            return
        starts = self.queue.schedule(now_at, self._event_log.free_slots(), _MAX_STARTS_PER_ROUND)
        if len(starts) >= _MAX_STARTS_PER_ROUND:
            self._reschedule()
        try:
            async for job_id, hosts in in_turns(starts.items()):
                if job_id in self.queue.running:  # It may have been cancelled between two turns.
                    self._launch(self.find(job_id, None), hosts, self._now_at())
        finally:  # A job that could not be launched goes back into the queue.
            for job_id in starts.keys() & self.queue.running.keys() - self.launched.keys():
                request = self.queue.running[job_id].request
                self.queue.remove(job_id, now_at)
                self.queue.add(request)

    def _launch(self, job: Job, hosts: tuple[str, ...], now_at: float) -> None:
        """Writes the attempt's launch spec and stores the job. The next poll starts the ranks."""
        try:
            account = self.tenants.account_for(job.tenant)
        except InputError as error:  # The tenant has changed since the job was accepted.
            self._end(job, AttemptOutcome("cancelled", CANCELLED, str(error), now_at))
            return
        spec, token = job.spec, new_token()
        job = job.with_changes(
            attempts=job.attempts + 1, token_hash=hash_token(token), account=account
        )
        if self._runner.has_own_queue:
            job = job.with_changes(
                hosts=tuple(spec.hosts), reason="it is being handed to the runner"
            )
        else:
            in_use = (other.gpus for other in self.launched.values())
            gpus = choose_gpus(self.queue.site, hosts, spec.gpus, in_use)
            job = job.with_changes(
                state="running", started_at=now_at, hosts=hosts, gpus=gpus, reason=""
            )
        launch_spec = launch_spec_for(job, token, self.options)
        try:
            self._runner.prepare(self.folder(job, job.attempts), launch_spec)
        except OSError as error:
            raise NetfoldError(f"{self.options.spool}: cannot write it: {error.strerror}") from None
        self._save(job)
        self.by_token_hash[hash_token(token)] = job.id
        if job.state == "running":
            self._log_start(job)

    def _log_start(self, job: Job) -> None:
        where = ", ".join(dict.fromkeys(job.hosts))
        self._event_log.record(self._now_at(), f"started on {where}", job.identity)

    def folder(self, job: Job, attempt: int) -> Path:
        return self.options.spool / job.folder_name(attempt)

    async def _poll_runner(self) -> None:
        if not (jobs := list(self.launched.values())):
            return
        attempts = [
            Attempt(self.folder(job, job.attempts), job.spec, job.account, job.stopping)
            async for job in in_turns(jobs)
        ]
        try:
            statuses = await self._runner.advance(attempts)
        except NetfoldError as error:
            async for job in in_turns(jobs):
                if self.launched[job.id].state == "waiting":
                    self._apply_status(self.launched[job.id], AttemptStatus(None, str(error)))
            raise
        async for job, status in in_turns(zip(jobs, statuses, strict=True)):
            # The job may have changed during the poll, so it is looked up again.
            self._apply_status(self.launched[job.id], status)

    def _apply_status(self, job: Job, status: AttemptStatus) -> None:
        if status.pending_reason:
            if not job.stopping and job.reason != status.pending_reason:
                self.launched[job.id] = job.with_changes(reason=status.pending_reason)
            return
        if job.state == "waiting" and (status.started_at or not status.outcome):
            started_at = max(job.submitted_at, status.started_at or self._now_at())
            job = job.with_changes(state="running", started_at=started_at, hosts=status.hosts)
            if not job.stopping:
                job = job.with_changes(reason="")
            self._save(job, urgent=True)
            self._log_start(job)
        if outcome := status.outcome:
            if job.stopping and outcome.state != "succeeded":
                outcome = AttemptOutcome("cancelled", CANCELLED, job.reason, outcome.ended_at)
            self._end(job, outcome)

    def _end(self, job: Job, outcome: AttemptOutcome) -> Job:
        """Records the end of an attempt or of a waiting job, and queues a retry if one is due."""
        now_at, token_hash, was = self._now_at(), job.token_hash, job.state
        ended_at = min(now_at, max(outcome.ended_at, job.started_at or job.submitted_at))
        job, amounts = job.after(outcome, ended_at), attempt_usage(job, ended_at)
        will_retry = job.state == "waiting"
        if not will_retry:
            amounts[job.tenant, "jobs"] = 1
        with self._store.transaction(urgent=True) as database:
            self.table.update(database, job)
            add_usage(database, ended_at, amounts)
        self._count_change(job, was)
        self.launched.pop(job.id, None)
        self.by_token_hash.pop(token_hash or "", None)
        self.queue.remove(job.id, now_at)
        if will_retry:
            self.queue.add(self._request(job))
        elif ended := self._end_events.pop(job.id, None):
            ended.set()
        text = job.reason if will_retry else ": ".join(filter(None, [job.state, job.reason]))
        self._event_log.record(now_at, text, job.identity)
        self._reschedule()
        return job

    def _save(self, job: Job, urgent: bool = False) -> None:
        with self._store.transaction(urgent) as database:
            self.table.update(database, job)
        self._count_change(
            job, self.launched[job.id].state if job.id in self.launched else "waiting"
        )
        self.launched[job.id] = job

    def _count_change(self, job: Job, was: State) -> None:
        self.counts[job.tenant, was] -= 1
        self.counts[job.tenant, job.state] += 1
