"""What is recorded of a run. Times are seconds from its start.

The fields are the keys of timeline.json, so renaming one changes that file's format.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

FORMAT_VERSION = 1


class TrafficSample(NamedTuple):
    """A job's counters at one time, summed over its groups."""

    at_s: float
    switch_bytes: int
    ring_bytes: int
    retransmits: int
    fallbacks: int


class LeaseSpan(NamedTuple):
    """The slots that a job held on one switch, and for how long."""

    job: str
    switch: str
    base: int
    slots: int
    from_s: float
    to_s: float


class ResourceSample(NamedTuple):
    """A process's memory and open file descriptors at one time."""

    at_s: float
    resident_bytes: int
    descriptors: int


@dataclass
class JobRecord:
    """How one job went. Only a synthetic job reports its median `step_s` and its sum's `digest`."""

    name: str
    workers: int
    outcome: str = "not started"
    counts: list[TrafficSample] = field(default_factory=list)
    deadline_s: float | None = None
    step_s: float | None = None
    digest: str | None = None

    @property
    def completion_s(self) -> float | None:
        """The time from the ranks' rendezvous to the end, which leaves out Python's start-up."""
        finished = self.outcome == "finished" and self.counts
        return self.counts[-1].at_s - self.counts[0].at_s if finished else None

    def summary(self) -> dict[str, Any]:
        """Returns the job's columns of results.csv."""
        last = self.counts[-1] if self.counts else TrafficSample(0, 0, 0, 0, 0)
        span_s = last.at_s - self.counts[0].at_s if self.counts else 0
        in_time = self.outcome == "finished" and last.at_s <= (self.deadline_s or 0)
        return {
            "job": self.name,
            "workers": self.workers,
            "outcome": self.outcome,
            "began_s": self.counts[0].at_s if self.counts else None,
            "completion_s": self.completion_s,
            "met_deadline": None if self.deadline_s is None else in_time,
            "step_s": self.step_s,
            "rate_bps": 8 * (last.switch_bytes + last.ring_bytes) / span_s if span_s else None,
            **{name: getattr(last, name) for name in TrafficSample._fields[1:]},
            "digest": self.digest,
        }


@dataclass
class RunRecord:
    """How one run went.

    `slots` has each switch's capacity. `holdings` are the regions that jobs owned, and `loans`
    those that they borrowed. `link_bytes` maps each direction of a link, as "a → b", to times and
    the bytes sent by then. `usage` has samples of each component and of each job's rank 0.
    `findings` describes wrong sums, hangs and leaks.
    """

    number: int
    label: str
    swept: dict[str, Any]
    repeat: int
    fabric: str
    slots: dict[str, int]
    jobs: list[JobRecord]
    length_s: float = 0
    events: list[tuple[float, str]] = field(default_factory=list)
    holdings: list[LeaseSpan] = field(default_factory=list)
    loans: list[LeaseSpan] = field(default_factory=list)
    link_bytes: dict[str, list[tuple[float, int]]] = field(default_factory=dict)
    usage: dict[str, list[ResourceSample]] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)

    def rows(self) -> list[dict[str, Any]]:
        run = {"run": self.number, **self.swept, "repeat": self.repeat, "fabric": self.fabric}
        return [run | job.summary() for job in self.jobs]


def read_traffic_samples(trace: Path, start_at: float) -> list[TrafficSample]:
    """Reads a NETFOLD_TRACE file, adding up its groups. Times count from Unix time `start_at`."""
    latest: dict[str, dict[str, Any]] = {}
    counts = []
    for text in trace.read_text().splitlines() if trace.exists() else []:
        with suppress(ValueError):  # A killed rank may leave half a line.
            line = json.loads(text)
            latest[line["group"]] = line
            totals = (
                sum(seen.get(name, 0) for seen in latest.values())
                for name in TrafficSample._fields[1:]
            )
            counts.append(TrafficSample(round(line["at"] - start_at, 4), *totals))
    return counts
