"""The queue: which jobs start now, and where. It does no I/O, and time is an argument.

    queue = Queue(HostPool.from_topology(topology))
    queue.add(QueuedJob("7", tenant="vision", workers=8))
    for job_id, hosts in queue.schedule(now_at, free_slots).items(): ...
    queue.remove("7", now_at)

The order is a weighted fair share. The next job comes from the tenant with the lowest usage per
unit of weight, where usage is its running workers plus a moving average of them. A tenant's own
jobs are ordered by priority, then by arrival.

Small jobs backfill. The first job that does not fit gets a reservation on the seats that will be
free soonest, judging by the running jobs' time limits. A later job starts only if its time limit
ends before then, or if it leaves enough seats free. A tenant that has won a reservation against
other tenants stays first until that job starts, so a stream of small jobs cannot starve it.
"""

import bisect
import copy
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from netfold_controller.jobs.placement import FreeCapacity, HostPool, place

HALF_LIFE_S = 3600.0  # of a tenant's past usage
# A reservation that waits for a job with no time limit has no known due time. Other jobs may then
# backfill if they end within this long of the reserved job's arrival.
BACKFILL_WINDOW_S = 3600.0
BACKFILL_DEPTH = 100  # A round considers at most this many waiting jobs of each tenant.
_FORECAST_ROUNDS = 200


@dataclass(frozen=True, slots=True, eq=False)
class QueuedJob:
    """A request is the part of a job that the queue needs to know."""

    id: str
    tenant: str
    workers: int
    gpus: int = 0  # for each worker
    priority: int = 0  # among its tenant's jobs; higher goes first
    submitted_at: float = 0
    time_limit_s: float = math.inf
    hosts: tuple[str, ...] = ()  # of each rank, if the job chooses them itself


@dataclass(frozen=True, slots=True)
class TenantShare:
    """A tenant's share is its weight in the fair order and its quota of workers."""

    weight: float = 1
    max_workers: int | None = None  # running at once


class RunningJob(NamedTuple):
    request: QueuedJob
    hosts: tuple[str, ...]
    ends_by_at: float


class StartForecast(NamedTuple):
    """A forecast says when and where a job that is not yet submitted would start."""

    start_at: float | None  # at the latest, if no other job arrives. None if that is not known
    hosts: tuple[str, ...]
    reason: str  # why it would wait


@dataclass
class _TenantUsage:
    workers: int = 0
    recent_workers: float = 0  # an exponential average
    counted_at: float = -math.inf

    def advance(self, now_at: float) -> None:
        kept = 0.5 ** (max(0, now_at - self.counted_at) / HALF_LIFE_S)
        self.recent_workers = self.recent_workers * kept + self.workers * (1 - kept)
        self.counted_at = now_at


class _Reservation(NamedTuple):
    request: QueuedJob
    due_at: float
    free: FreeCapacity | None  # at `due_at`, if that is known


def _order(request: QueuedJob) -> tuple[int, float]:
    return -request.priority, request.submitted_at


class Queue:
    """The queue holds the waiting and the running jobs, and decides which jobs start.

    It raises nothing for a job that can never fit. That job waits, and `why_waiting` says so; call
    `refusal` first to keep it out.
    """

    def __init__(self, site: HostPool, shares: Mapping[str, TenantShare] | None = None) -> None:
        self.site = site
        self.shares = dict(shares or {})  # by tenant. It may be changed at any time
        self.waiting: dict[str, QueuedJob] = {}
        self.running: dict[str, RunningJob] = {}
        self.free = FreeCapacity(site)
        self._tenant_queues: dict[str, list[QueuedJob]] = {}  # by tenant, in order
        self._usage: defaultdict[str, _TenantUsage] = defaultdict(_TenantUsage)
        self._reserving_tenant: str | None = None  # It goes first until its reserved job starts.
        self._reasons: dict[str, str] = {}

    def refusal(self, request: QueuedJob) -> str:
        """Returns why the job could not start even on an idle cluster, or "" if it could."""
        quota, idle = self._share(request.tenant).max_workers, FreeCapacity(self.site)
        if quota is not None and request.workers > quota:
            return f"it needs {request.workers} workers, and its tenant's quota is {quota}"
        if idle.fits(request.workers, request.gpus, request.hosts):
            return ""
        each = f" with {request.gpus} GPUs each" if request.gpus else ""
        for host in dict.fromkeys(request.hosts):
            if host not in self.site.hosts:
                return (
                    f"it needs the host {host!r}, which this cluster does not have;"
                    " to run it anywhere, give `workers` in place of `plan` or `hosts`"
                )
            if (count := request.hosts.count(host)) > (room := idle.room(host, request.gpus)):
                return f"it needs {count} workers{each} on {host}, which has room for {room}"
        if request.hosts:
            return "its hosts are on islands that no switch joins"
        where = "the cluster" if len(self.site.islands) <= 1 else "the largest island"
        room = idle.most_room(request.gpus)
        return f"it needs {request.workers} workers{each}, and {where} has room for {room}"

    def add(self, request: QueuedJob) -> None:
        self.waiting[request.id] = request
        bisect.insort(self._tenant_queues.setdefault(request.tenant, []), request, key=_order)

    def mark_running(self, request: QueuedJob, hosts: tuple[str, ...], started_at: float) -> None:
        """Counts a job as running. A caller uses this to restore the queue after a restart."""
        self.running[request.id] = RunningJob(request, hosts, started_at + request.time_limit_s)
        self.free.take(hosts, request.gpus)
        self._count(request.tenant, request.workers, started_at)

    def remove(self, job_id: str, now_at: float) -> None:
        """Removes a waiting or running job and frees its seats. An unknown id is ignored."""
        if request := self.waiting.pop(job_id, None):
            self._tenant_queues[request.tenant].remove(request)
            if not self._tenant_queues[request.tenant]:
                del self._tenant_queues[request.tenant]
        elif running := self.running.pop(job_id, None):
            self.free.release(running.hosts, running.request.gpus)
            self._count(running.request.tenant, -running.request.workers, now_at)

    def add_past_usage(self, tenant: str, workers: int, started_at: float, ended_at: float) -> None:
        """Charges the tenant for a job that ended before this queue was made."""
        usage = self._usage[tenant]
        usage.advance(max(usage.counted_at, ended_at))
        end, start = (
            0.5 ** ((usage.counted_at - at) / HALF_LIFE_S) for at in (ended_at, started_at)
        )
        usage.recent_workers += workers * (end - start)

    def shift_clock(self, step_s: float) -> None:
        """Moves every time that the queue holds, when the date has been set."""
        for jobs in self._tenant_queues.values():
            jobs[:] = (replace(job, submitted_at=job.submitted_at + step_s) for job in jobs)
            self.waiting |= {job.id: job for job in jobs}
        for id_, job in self.running.items():
            self.running[id_] = job._replace(ends_by_at=job.ends_by_at + step_s)
        for usage in self._usage.values():
            usage.counted_at += step_s

    def count_waiting(self, tenant: str) -> int:
        return len(self._tenant_queues.get(tenant, ()))

    def why_waiting(self, job_id: str) -> str:
        """Returns the reason that the last `schedule` found. It never names another tenant."""
        return self._reasons.get(job_id, "other jobs are ahead of it")

    def schedule(
        self,
        now_at: float,
        free_slots: Mapping[str, int] | None = None,
        max_starts: float = math.inf,
    ) -> dict[str, tuple[str, ...]]:
        """Marks the jobs that start now as running, and returns each one's host for each rank.

        `free_slots` is the free memory of each switch, which guides placement. The round ends early
        after `max_starts` jobs, unless it has made a reservation.
        """
        self._reasons, starts = {}, {}
        reservation: _Reservation | None = None
        contenders = set()
        for request in self._in_fair_order(now_at):
            if reason := self._over_quota(request):
                self._reasons[request.id] = reason
                continue
            contenders.add(request.tenant)
            hosts = self._place(request, free_slots or {})
            if not hosts and not reservation:
                if not (reservation := self._reserve(request)):
                    self._reasons[request.id] = f"it cannot start: {self.refusal(request)}"
                    continue
                self._reasons[request.id] = f"it is next, once {self._describe_seats(request)} free"
            elif not hosts:
                self._reasons[request.id] = "other jobs are ahead of it"
            elif reservation and not self._backfills(request, hosts, reservation, now_at):
                self._reasons[request.id] = (
                    "the free seats are held for a larger job that is ahead of it;"
                    " with a short time limit it could go first"
                )
            else:
                self.remove(request.id, now_at)
                self.mark_running(request, hosts, now_at)
                starts[request.id] = hosts
                if request.tenant == self._reserving_tenant and not reservation:
                    self._reserving_tenant = None
                if len(starts) >= max_starts and not reservation:
                    return starts
            if reservation and len(contenders) > 1 and not self.free.total_seats:
                break
        holder = reservation.request.tenant if reservation else None
        if holder != self._reserving_tenant and len(contenders) <= 1:
            holder = None  # A tenant that had no rival for its reservation has won no precedence.
        self._reserving_tenant = holder
        return starts

    def forecast(
        self, request: QueuedJob, now_at: float, free_slots: Mapping[str, int] | None = None
    ) -> Iterator[StartForecast]:
        """Predicts when and where a job would start, if every job ran to its time limit.

        It yields what is known after each round, and the last is the answer. The prediction runs on
        a copy, so the queue does not change, and the caller may use it between the rounds.
        """
        trial = copy.copy(self)
        trial.waiting, trial.running = dict(self.waiting), dict(self.running)
        trial.free, trial._usage = self.free.copy(), copy.deepcopy(self._usage)
        trial._tenant_queues = {tenant: list(jobs) for tenant, jobs in self._tenant_queues.items()}
        trial.add(request)
        idle, reason = FreeCapacity(self.site), ""
        hosts_if_idle = request.hosts or place(idle, request.workers, request.gpus, {})
        for _ in range(_FORECAST_ROUNDS):
            if hosts := trial.schedule(now_at, free_slots).get(request.id):
                yield StartForecast(now_at, hosts, reason)
                return
            reason = reason or trial.why_waiting(request.id)
            yield StartForecast(None, hosts_if_idle, reason)
            first = min(trial.running.values(), key=lambda job: job.ends_by_at, default=None)
            if not first or first.ends_by_at == math.inf:
                return
            now_at = max(now_at, first.ends_by_at)
            trial.remove(first.request.id, now_at)

    def _share(self, tenant: str) -> TenantShare:
        return self.shares.get(tenant) or TenantShare()

    def _count(self, tenant: str, workers: int, now_at: float) -> None:
        usage = self._usage[tenant]
        usage.advance(max(now_at, usage.counted_at))
        usage.workers += workers

    def _in_fair_order(self, now_at: float) -> Iterator[QueuedJob]:
        """Yields the waiting jobs lazily, since each job that starts changes the order."""
        queues = {tenant: deque(jobs) for tenant, jobs in self._tenant_queues.items()}
        skipped = dict.fromkeys(queues, 0)
        for tenant in queues:
            self._count(tenant, 0, now_at)

        def sort_key(tenant: str) -> tuple[bool, float, float]:
            usage = self._usage[tenant]
            used = (usage.workers + usage.recent_workers) / self._share(tenant).weight
            return tenant != self._reserving_tenant, used, queues[tenant][0].submitted_at

        while queues:
            tenant = min(queues, key=sort_key)
            request = queues[tenant].popleft()
            yield request
            if request.id in self.waiting:
                skipped[tenant] += 1
            if not queues[tenant] or skipped[tenant] == BACKFILL_DEPTH:
                del queues[tenant]

    def _over_quota(self, request: QueuedJob) -> str:
        """Returns why the tenant's quota keeps this job waiting, or "" if it does not.

        A job must leave room for its tenant's first job. Otherwise a stream of small jobs could
        keep the quota full for ever.
        """
        quota, used = self._share(request.tenant).max_workers, self._usage[request.tenant].workers
        if quota is None:
            return ""
        if request.workers > quota:
            return f"it cannot start: {self.refusal(request)}"
        first = next(
            other for other in self._tenant_queues[request.tenant] if other.workers <= quota
        )
        if used + request.workers + (0 if first is request else first.workers) <= quota:
            return ""
        held = "" if used + request.workers > quota else f", and job {first.id} is ahead of it"
        return f"its tenant runs {used} workers of a quota of {quota}{held}"

    def _place(self, request: QueuedJob, free_slots: Mapping[str, int]) -> tuple[str, ...]:
        if not self.free.fits(request.workers, request.gpus, request.hosts):
            return ()
        return request.hosts or place(self.free, request.workers, request.gpus, free_slots)

    def _reserve(self, request: QueuedJob) -> _Reservation | None:
        free = self.free.copy()
        for job in sorted(self.running.values(), key=lambda job: job.ends_by_at):
            free.release(job.hosts, job.request.gpus)
            if free.fits(request.workers, request.gpus, request.hosts):
                if job.ends_by_at == math.inf:
                    return _Reservation(request, request.submitted_at + BACKFILL_WINDOW_S, None)
                return _Reservation(request, job.ends_by_at, free)
        return None

    def _backfills(
        self, request: QueuedJob, hosts: tuple[str, ...], reservation: _Reservation, now_at: float
    ) -> bool:
        """Returns whether the job can start now without delaying the reserved job.

        If it can, but may still run when the reservation is due, its seats are taken out of the
        reservation's free capacity.
        """
        if now_at + request.time_limit_s <= reservation.due_at:
            return True
        reserved, free_then = reservation.request, reservation.free
        if not free_then:  # The reserved job may turn out to need any seat that it could use.
            if reserved.hosts:
                return set(reserved.hosts).isdisjoint(hosts)
            return all(self.site.hosts[host].gpus < reserved.gpus for host in hosts)
        free_then.take(hosts, request.gpus)
        if not (leaves_enough := free_then.fits(reserved.workers, reserved.gpus, reserved.hosts)):
            free_then.release(hosts, request.gpus)
        return leaves_enough

    @staticmethod
    def _describe_seats(request: QueuedJob) -> str:
        where = ""
        if request.hosts:
            where = " on its hosts"
        elif request.gpus:
            where = " with GPUs"
        return (
            f"a seat{where} is" if request.workers == 1 else f"{request.workers} seats{where} are"
        )
