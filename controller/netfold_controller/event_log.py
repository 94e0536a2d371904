"""Recent history for the dashboard: the controller's decisions, and samples of switch memory."""

from collections import Counter, deque
from typing import NamedTuple

from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.leases import Lease
from netfold_controller.memory.manager import MemoryManager

_SAMPLE_EVERY_S = 2.0
_MAX_SAMPLES = 300
_MAX_EVENTS = 200
_MAX_JOBS_PER_SAMPLE = 32  # on each switch. Smaller jobs count only in the total


class JobIdentity(NamedTuple):
    """This identifies a job in events and metrics. A job that was never submitted has no id."""

    tenant: str = ""
    job_id: str = ""
    name: str = ""

    @classmethod
    def of(cls, group: GroupRecord) -> "JobIdentity":
        return cls(*group.owner, group.registration.job)


class LoggedEvent(NamedTuple):
    at: float
    text: str
    about: JobIdentity


class MemorySample(NamedTuple):
    at: float
    used: dict[str, int]  # by switch
    largest: dict[str, list[tuple[JobIdentity, int]]]


def _size_of(lease: Lease) -> str:
    return f"{lease.slots} borrowed" if lease.loan else str(lease.slots)


class EventLog:
    """Keeps the latest events and memory samples. They are lost when the controller restarts."""

    def __init__(self, manager: MemoryManager) -> None:
        self._manager = manager
        self.events: deque[LoggedEvent] = deque(maxlen=_MAX_EVENTS)
        self.samples: deque[MemorySample] = deque(maxlen=_MAX_SAMPLES)
        self._slots: dict[str, tuple[JobIdentity, str]] = {}  # by group, in words

    def record(self, at: float, text: str, about: JobIdentity | None = None) -> None:
        """Appends an event. One that is about no job is shown only to the operator."""
        self.events.append(LoggedEvent(at, text, about or JobIdentity()))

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
        """Logs each change in the size or kind of a lease, and takes a sample if one is due."""
        groups, before = self._manager.groups, self._slots
        self._slots = {
            id_: (JobIdentity.of(groups[id_]), _size_of(lease))
            for id_, lease in self._manager.leases.items()
        }
        for id_, (job, _) in (before | self._slots).items():
            had = before[id_][1] if id_ in before else "0"
            has = self._slots[id_][1] if id_ in self._slots else "0"
            if had != has:
                why = groups[id_].reason if id_ in groups else "it has left"
                self.record(now_at, f"from {had} slots to {has}: {why}", job)
        if not self.samples or now_at - self.samples[-1].at >= _SAMPLE_EVERY_S:
            held = self.slots_by_job()
            used = {switch: slots.total() for switch, slots in held.items()}
            largest = {
                name: slots.most_common(_MAX_JOBS_PER_SAMPLE) for name, slots in held.items()
            }
            self.samples.append(MemorySample(now_at, used, largest))
