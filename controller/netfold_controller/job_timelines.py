"""Each job's rate and slots over time, and its events, for its page on the dashboard."""

import bisect
from collections import defaultdict, deque
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from netfold_controller.memory.traffic import JobIdentity, Traffic

_MAX_SAMPLES = 300
_MAX_EVENTS = 50
_MAX_PAST_JOBS = 200  # of each tenant, besides those that have groups


class TrafficSample(NamedTuple):
    at: float
    rate_bps: float
    slots: int
    borrowed_slots: int


@dataclass
class JobTimeline:
    """Covers a job's whole life in a bounded number of samples, by thinning the older half."""

    samples: list[TrafficSample] = field(default_factory=list)
    events: deque[tuple[float, str]] = field(default_factory=lambda: deque(maxlen=_MAX_EVENTS))

    def add_sample(self, at: float, traffic: Traffic) -> None:
        if len(self.samples) == _MAX_SAMPLES:
            del self.samples[1 : _MAX_SAMPLES // 2 : 2]
        if traffic.stalled_s:  # A stall is recognized only some time after it began.
            began = bisect.bisect(self.samples, at - traffic.stalled_s, key=lambda s: s.at)
            self.samples[began:] = (sample._replace(rate_bps=0) for sample in self.samples[began:])
        rate_bps = traffic.rate_bps or 0
        self.samples.append(TrafficSample(at, rate_bps, traffic.slots, traffic.borrowed_slots))


class JobTimelines:
    """Keeps the timelines apart by tenant, so that one's many jobs do not push out another's."""

    def __init__(self) -> None:
        self._by_tenant: defaultdict[str, dict[JobIdentity, JobTimeline]] = defaultdict(dict)

    def get(self, job: JobIdentity) -> JobTimeline:
        return self._by_tenant.get(job.tenant, {}).get(job) or JobTimeline()

    def to_change(self, job: JobIdentity) -> JobTimeline:
        """Returns the job's timeline, which becomes the last of its tenant's to be forgotten."""
        own = self._by_tenant[job.tenant]
        own[job] = own.pop(job) if job in own else JobTimeline()
        return own[job]

    def forget_oldest(self, live: Container[JobIdentity]) -> None:
        for own in self._by_tenant.values():
            for job in [job for job in own if job not in live][:-_MAX_PAST_JOBS]:
                del own[job]
