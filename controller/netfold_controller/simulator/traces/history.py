"""Reads what `netfold history --json` prints. Its CSV is read like any other table."""

from collections import Counter
from typing import Annotated

from pydantic import Field, RootModel

from netfold.files import Document, FileModel, ForeignModel, other_form
from netfold.jobs.spec import MAX_WORKERS
from netfold_controller.simulator.traces.trace import (
    FORMS,
    NEVER_RAN,
    ClusterTrace,
    TraceJob,
    make_trace,
)

_Time = Annotated[float, Field(ge=0, le=1e11)]
_Measure = Annotated[float | None, Field(ge=0, le=1e15)]


class _HistoryJob(ForeignModel):
    id: str
    tenant: str | None = None
    arrived_at: _Time
    started_at: _Time
    ended_at: _Time
    workers: int = Field(ge=1, le=MAX_WORKERS)
    weight: float | None = Field(default=None, ge=1e-6, le=1e6)
    deadline_at: _Time | None = None
    total_steps: _Measure = None
    step_bytes: _Measure = None
    compute_s: _Measure = None
    overlap_s: _Measure = None
    tail_share: float | None = Field(default=None, ge=0, le=1)
    link_bps: _Measure = None
    round_trip_s: _Measure = None


class _HistoryJobList(RootModel[list[_HistoryJob]]):
    """`Client.history` and `jq .jobs` give the jobs as a bare list."""


class _History(FileModel):
    version: int = 1
    jobs: list[_HistoryJob]


def read_history(document: Document) -> ClusterTrace:
    """Reads the jobs that ran. Raises InputError if the document is not a history."""
    is_bare = isinstance(document.data, list)
    match document.data:  # `sacct --json` and others have a list of jobs too.
        case {"jobs": [dict(first), *_]} if first.keys().isdisjoint({"arrived_at", "ended_at"}):
            raise other_form(document.source, "trace", FORMS)
    listed = document.parse(_HistoryJobList).root if is_bare else document.parse(_History).jobs
    jobs = [
        TraceJob(
            submit_s=job.arrived_at,
            workers=job.workers,
            name=job.id,
            duration_s=duration_s,
            deadline_s=job.deadline_at and round(job.deadline_at - job.arrived_at, 6),
            steps=job.total_steps,
            step_bytes=job.step_bytes,
            compute_s=job.compute_s,
            overlap_s=job.overlap_s or 0,
            tail_share=1 if job.tail_share is None else job.tail_share,
            link_bps=job.link_bps,
            round_trip_s=job.round_trip_s,
            weight=job.weight or 1,
            tenant=job.tenant or "",
        )
        for job in listed
        if (duration_s := round(job.ended_at - job.started_at, 6)) > 0
    ]
    left_out = Counter[str]()
    if never_ran := len(listed) - len(jobs):
        left_out[NEVER_RAN] = never_ran
    return make_trace(document.source, "history", jobs, left_out)
