"""Defines the form into which every format of trace is read."""

import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from netfold.errors import InputError

NEVER_RAN = "no duration, as it never ran or has not finished"
FORMS = (
    "a table with a header, such as CSV",
    "the output of `sacct --parsable2`",
    "the output of `netfold history`, as CSV or JSON",
    "ITP's CSV",
    "Philly's .trace, as Gavel ships it",
)


@dataclass(frozen=True, slots=True)
class TraceJob:
    """This is a job as the trace gives it, with None for what the trace does not say.

    It has a duration, a number of steps, or both.
    """

    submit_s: float
    workers: int
    name: str = ""
    duration_s: float | None = None  # on the ring
    deadline_s: float | None = None  # after it was submitted
    model: str = ""
    batch: float | None = None  # of all workers together
    steps: float | None = None
    step_bytes: float | None = None
    compute_s: float | None = None
    link_bps: float | None = None
    round_trip_s: float | None = None
    weight: float = 1
    min_slots: int = 0
    max_slots: int | None = None
    tenant: str = ""
    priority: int = 0
    time_limit_s: float | None = None
    overlap_s: float = 0  # These two go with `compute_s`, as in a timing profile.
    tail_share: float = 1


@dataclass(frozen=True)
class ClusterTrace:
    """A trace is the jobs that a cluster ran, and a count of the file's rows that were left out."""

    source: str
    form: str
    jobs: tuple[TraceJob, ...]  # in order of submission, the first at time 0
    left_out: dict[str, int]  # rows, by reason
    rounded_up: int = 0  # jobs that had part of a GPU

    @property
    def link_bps(self) -> float | None:
        """Returns the median of the jobs' link rates, or None if the trace gives none."""
        rates = [job.link_bps for job in self.jobs if job.link_bps]
        return statistics.median_low(rates) if rates else None


def make_trace(
    source: str, form: str, jobs: Iterable[TraceJob], left_out: Counter[str], rounded_up: int = 0
) -> ClusterTrace:
    """Builds a trace that depends neither on the order of the rows nor on their origin of time.

    Raises InputError if there are no jobs.
    """
    jobs = list(jobs)
    if not jobs:
        reasons = "".join(f"; {count} left out: {why}" for why, count in left_out.items())
        raise InputError(f"{source}: holds no jobs{reasons}")
    first_s = min(job.submit_s for job in jobs)
    jobs = [
        replace(
            job,
            submit_s=round(job.submit_s - first_s, 6),  # A float holds a date to a microsecond.
            tenant=unicodedata.normalize("NFC", job.tenant),  # macOS decomposes accents.
        )
        for job in jobs
    ]
    jobs.sort(key=lambda job: (job.submit_s, job.name, repr(job)))
    named = (job if job.name else replace(job, name=str(n)) for n, job in enumerate(jobs, 1))
    return ClusterTrace(source, form, tuple(named), dict(sorted(left_out.items())), rounded_up)
