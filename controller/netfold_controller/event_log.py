"""Recent history for the dashboard: the controller's decisions, outages and switch memory."""

import heapq
import itertools
import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

from netfold.units import format_duration
from netfold_controller.job_timelines import JobTimelines
from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.manager import MemoryManager
from netfold_controller.memory.traffic import JobIdentity, Traffic, groups_by_job, traffic_of

_SAMPLE_EVERY_S = 2.0
_MAX_SAMPLES = 300
_MAX_EVENTS = 200  # of each tenant
_MAX_OUTAGES = 20  # of each switch
_MAX_JOBS_PER_SAMPLE = 32  # on each switch. Smaller jobs count only in the total
_CLUSTER = JobIdentity()


class LoggedEvent(NamedTuple):
    number: int
    at: float
    text: str
    about: JobIdentity


class MemorySample(NamedTuple):
    at: float
    used: dict[str, int]  # by switch
    largest: dict[str, list[tuple[JobIdentity, int]]]


@dataclass
class Outage:
    """A period in which the controller could not use a switch."""

    began_at: float
    ended_at: float | None = None


class _Allocation(NamedTuple):
    job: JobIdentity
    size: str = "0"
    reason: str = ""


class EventLog:
    """Keeps the latest events and samples. They are lost when the controller restarts."""

    def __init__(self, manager: MemoryManager) -> None:
        self._manager = manager
        self.samples: deque[MemorySample] = deque(maxlen=_MAX_SAMPLES)
        self.outages = {
            name: deque[Outage](maxlen=_MAX_OUTAGES) for name in manager.network.switches
        }
        self.timelines = JobTimelines()
        self._events = defaultdict[str, deque[LoggedEvent]](lambda: deque(maxlen=_MAX_EVENTS))
        self._numbers = itertools.count()
        self._sampled_jobs: set[JobIdentity] = set()
        # The leases in the store were decided by an earlier controller, and are no news.
        self._logged = {
            id_: _Allocation(JobIdentity.of(group), self._size_of(group))
            for id_, group in manager.groups.items()
        }

    def record(self, at: float, text: str, about: JobIdentity = _CLUSTER) -> None:
        """Appends an event. One that is about no job is shown to every tenant."""
        self._events[about.tenant].append(LoggedEvent(next(self._numbers), at, text, about))
        if about != _CLUSTER:
            self.timelines.to_change(about).events.append((at, text))

    def latest(self, tenant: str | None, count: int) -> list[LoggedEvent]:
        """Returns the newest events first. A `tenant` of None selects every tenant's."""
        names = self._events if tenant is None else (tenant, _CLUSTER.tenant)
        newest_first = (reversed(self._events.get(name, ())) for name in names)
        return list(itertools.islice(heapq.merge(*newest_first, reverse=True), count))

    def record_outage(self, now_at: float, switch: str, cause: str) -> None:
        """Notes that a switch is down, unless that is known."""
        outages = self.outages[switch]
        if not outages or outages[-1].ended_at:
            outages.append(Outage(now_at))
            self.record(now_at, f"switch {switch} is down: {cause}")

    def record_recovery(self, now_at: float, switch: str) -> None:
        if (outages := self.outages[switch]) and not outages[-1].ended_at:
            outages[-1].ended_at = now_at
            down_s = max(0, now_at - outages[-1].began_at)
            self.record(now_at, f"switch {switch} is back, after {format_duration(down_s)}")

    def shift_clock(self, step_s: float) -> None:
        self.samples = deque((s._replace(at=s.at + step_s) for s in self.samples), _MAX_SAMPLES)
        for outage in itertools.chain(*self.outages.values()):
            outage.began_at += step_s
            outage.ended_at = outage.ended_at and outage.ended_at + step_s
        for timeline in map(self.timelines.get, self._sampled_jobs):
            timeline.samples = [s._replace(at=s.at + step_s) for s in timeline.samples]

    def slots_by_job(self) -> dict[str, Counter[JobIdentity]]:
        """Returns, for each switch, the slots that each job owns now."""
        manager = self._manager
        held = {switch: Counter[JobIdentity]() for switch in manager.network.switches}
        for lease in (lease for lease in manager.leases.values() if not lease.loan):
            for switch in lease.switches:
                held[switch][JobIdentity.of(manager.groups[lease.group])] += lease.slots
        return held

    def free_slots(self) -> dict[str, int]:
        switches = self._manager.network.switches
        return {
            name: switches[name].slots - held.total() for name, held in self.slots_by_job().items()
        }

    def observe(self, now_at: float) -> None:
        """Logs each change in a group's slots or in the reason for them, and samples if due."""
        before, self._logged = self._logged, {}
        for id_, group in self._manager.groups.items():
            last = before.pop(id_, None) or _Allocation(JobIdentity.of(group), reason="it is new")
            self._logged[id_] = self._log_change(group, last, now_at)
        for job, size, _ in before.values():
            if size != "0":
                self.record(now_at, f"from {size} slots to 0: it has left, or gone silent", job)
        if not self.samples or now_at - self.samples[-1].at >= _SAMPLE_EVERY_S:
            self._sample(now_at)

    def _size_of(self, group: GroupRecord) -> str:
        if not (lease := self._manager.leases.get(group.id)):
            return "0"
        return f"{lease.slots} borrowed" if lease.loan else str(lease.slots)

    def _log_change(self, group: GroupRecord, last: _Allocation, now_at: float) -> _Allocation:
        size, (reason, is_passing) = self._size_of(group), self._manager.explain(group)
        if size != last.size:
            self.record(now_at, f"from {last.size} slots to {size}: {reason}", last.job)
        elif is_passing or reason == last.reason:
            return last
        elif last.reason and _wording(reason) != _wording(last.reason):
            self.record(now_at, f"still {size} slots: {reason}", last.job)
        return _Allocation(last.job, size, reason)

    def _sample(self, now_at: float) -> None:
        held = self.slots_by_job()
        used = {switch: slots.total() for switch, slots in held.items()}
        largest = {name: slots.most_common(_MAX_JOBS_PER_SAMPLE) for name, slots in held.items()}
        self.samples.append(MemorySample(now_at, used, largest))
        jobs = groups_by_job(self._manager)
        for job in jobs.keys() | self._sampled_jobs:
            traffic = traffic_of(self._manager, jobs[job], now_at) if job in jobs else Traffic()
            self.timelines.to_change(job).add_sample(now_at, traffic)
        self._sampled_jobs = set(jobs)
        self.timelines.forget_oldest(live=jobs)


def _wording(reason: str) -> str:
    """Leaves out a reason's figures and their units, such as the time left, which always change."""
    return re.sub(r"[\d.,]+\S*( \w+)?", "", reason)
