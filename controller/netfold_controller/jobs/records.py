"""The stored record of a job, and the table that holds those records."""

import secrets
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from netfold.jobs.spec import STORED_JOB, JobSpec
from netfold_controller.jobs.runners.launch_spec import AttemptOutcome, FinalState
from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.traffic import JobIdentity
from netfold_controller.store import Store

State = Literal["waiting", "running", FinalState]


class JobFilter(NamedTuple):
    """Selects jobs. A field that is None or empty selects all."""

    tenant: str | None = None
    state: State | Literal["ended"] | None = None
    name: str = ""  # a part of it, in any case

    def sql(self) -> tuple[str, list[str]]:
        """Returns a condition and the values of its parameters."""
        conditions = {"tenant = ?": self.tenant, "instr(lower(name), lower(?))": self.name}
        if self.state != "ended":
            conditions["state = ?"] = self.state
        given = {condition: value for condition, value in conditions.items() if value}
        always = "state NOT IN ('running', 'waiting')" if self.state == "ended" else "TRUE"
        return " AND ".join([always, *given]), list(given.values())


class JobMeasurements(BaseModel):
    """These are the measurements of the job's group that has summed the most bytes."""

    steps: int = 0
    step_bytes: float = 0
    compute_s: float = 0
    link_bps: float = 0
    round_trip_s: float = 0
    overlap_s: float = 0
    tail_share: float = 1

    @classmethod
    def of(cls, group: GroupRecord) -> Self:
        return cls(
            steps=group.progress.steps,
            step_bytes=group.progress.step_bytes,
            compute_s=group.progress.compute_s,
            link_bps=group.profile.link_bps,
            round_trip_s=group.profile.round_trip_s,
            overlap_s=group.progress.overlap_s,
            tail_share=group.progress.tail_share,
        )

    @property
    def total_bytes(self) -> float:
        return self.steps * self.step_bytes


class Job(BaseModel):
    """A job's record is immutable. It is stored as JSON, so its field names are a file format.

    An attempt is one run of the job's command. A job has several if it fails and is retried.
    """

    model_config = ConfigDict(frozen=True)

    id: str = ""
    tenant: str
    spec: JobSpec
    submitted_at: float
    deadline_at: float | None = None
    # The salt keeps this job's folders apart from those of another store's job with the same id.
    salt: str = Field(default_factory=lambda: secrets.token_hex(6))
    state: State = "waiting"
    reason: str = ""
    attempts: int = 0
    # This is set while the runner has an attempt, even one that waits in the runner's own queue.
    token_hash: str | None = None
    account: str | None = None
    hosts: tuple[str, ...] = ()
    gpus: dict[str, list[int]] = Field(default_factory=dict)
    stopping: bool = False
    started_at: float | None = None  # of its last attempt
    ended_at: float | None = None
    exit_code: int | None = None
    measured: JobMeasurements = JobMeasurements()

    @property
    def identity(self) -> JobIdentity:
        return JobIdentity(self.tenant, self.id, self.spec.name)

    def folder_name(self, attempt: int) -> str:
        """Returns the name of the attempt's folder in the spool. Attempts count from 1."""
        return f"{self.id}.{attempt}.{self.salt}"

    def with_changes(self, **changes: Any) -> Self:
        """Returns a copy with the given fields changed."""
        return self.model_copy(update=changes)

    def after(self, outcome: AttemptOutcome, ended_at: float) -> Self:
        """Returns the job after its attempt has ended. A failed job with retries waits again."""
        job = self.with_changes(token_hash=None, gpus={}, reason=outcome.reason)
        if outcome.state == "failed" and self.attempts <= self.spec.retries:
            reason = f"attempt {self.attempts} failed: {outcome.reason}"
            return job.with_changes(
                state="waiting",
                reason=reason,
                hosts=(),
                started_at=None,
                measured=JobMeasurements(),
            )
        return job.with_changes(state=outcome.state, exit_code=outcome.exit_code, ended_at=ended_at)


class JobTable:
    """Reads and writes the store's jobs. A `tenant` of None selects every tenant."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def insert(self, job: Job, key: str | None) -> None:
        """Stores a new job, which has its id. Raises StoreError if the write fails."""
        row = int(job.id), job.tenant, key, job.spec.name, job.state
        with self._store.transaction() as database:
            database.execute(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, NULL, ?)",
                [*row, job.model_dump_json(exclude_none=True)],
            )

    @staticmethod
    def update(database: sqlite3.Connection, job: Job) -> None:
        """Replaces the job's record, within the caller's transaction."""
        row = job.state, job.ended_at, job.model_dump_json(exclude_none=True), int(job.id)
        database.execute("UPDATE jobs SET state = ?, ended_at = ?, job = ? WHERE id = ?", row)

    def _select(
        self, condition: str, values: Sequence[object], tenant: str | None = None
    ) -> Iterator[Job]:
        if tenant is not None:
            condition, values = f"tenant = ? AND {condition}", [tenant, *values]
        query = f"SELECT id, job FROM jobs WHERE {condition}"
        for id_, text in self._store.database.execute(query, values):
            yield Job.model_validate_json(text, context=STORED_JOB).with_changes(id=str(id_))

    def get(self, job_id: str) -> Job | None:
        return next(self._select("id = ?", [int(job_id)]), None)

    def by_key(self, tenant: str, key: str) -> Job | None:
        """Returns the job that the tenant submitted with this idempotency key."""
        return next(self._select("key = ?", [key], tenant), None)

    def unfinished(self) -> Iterator[Job]:
        return self._select("ended_at IS NULL ORDER BY id", [])

    def ended_since(self, at: float) -> Iterator[Job]:
        return self._select("ended_at >= ? ORDER BY ended_at", [at])

    def last_measured(self, tenant: str, name: str) -> Job | None:
        """Returns the tenant's latest job of this name that has measurements."""
        condition = (
            "name = ? AND json_extract(job, '$.measured.step_bytes') > 0 ORDER BY id DESC LIMIT 1"
        )
        return next(self._select(condition, [name], tenant), None)

    def _ids(self, wanted: JobFilter, rest: str, *values: int) -> list[str]:
        condition, parameters = wanted.sql()
        query = f"SELECT id FROM jobs WHERE {condition} {rest}"
        return [str(id_) for (id_,) in self._store.database.execute(query, [*parameters, *values])]

    def ids_after(self, wanted: JobFilter, after: int, limit: int) -> list[str]:
        """Returns the ids that are above `after`, in order."""
        return self._ids(wanted, "AND id > ? ORDER BY id LIMIT ?", after, limit)

    def current_ids(self, wanted: JobFilter, offset: int, limit: int) -> list[str]:
        """Returns a page of the running jobs, then the waiting, then the most recently ended."""
        sections: list[State | Literal["ended"]] = ["running", "waiting", "ended"]
        ids: list[str] = []
        for state in [wanted.state] if wanted.state else sections:
            section = wanted._replace(state=state)
            order = "id" if state in ("running", "waiting") else "ended_at DESC, id DESC"
            ids += self._ids(
                section, f"ORDER BY {order} LIMIT ? OFFSET ?", limit - len(ids), offset
            )
            offset = max(0, offset - self.count(section)) if offset else 0
        return ids

    def count(self, wanted: JobFilter) -> int:
        condition, parameters = wanted.sql()
        query = f"SELECT count(*) FROM jobs WHERE {condition}"
        return int(self._store.database.execute(query, parameters).fetchone()[0])

    def counts(self) -> Counter[tuple[str, State]]:
        """Returns the number of jobs for each tenant and state."""
        query = "SELECT tenant, state, count(*) FROM jobs GROUP BY state, tenant"
        rows = self._store.database.execute(query)
        return Counter({(tenant, state): n for tenant, state, n in rows})
