"""Accounts for each tenant's use of workers, GPUs and switch memory, day by day."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime

from netfold.collective.control.messages import Progress
from netfold_controller.jobs.records import Job
from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.manager import MemoryManager
from netfold_controller.store import Store, StoreError

MEASURES = ("jobs", "worker_s", "gpu_s", "slot_s", "switch_bytes", "ring_bytes")
_COUNT_EVERY_S = 0.5
_SAVE_EVERY_S = 10.0

UsageTotals = defaultdict[tuple[str, str], float]  # by tenant and measure


def add_usage(
    database: sqlite3.Connection, at: float, amounts: Mapping[tuple[str, str], float]
) -> None:
    """Adds the amounts to the UTC day that contains `at`, within the caller's transaction."""
    day = datetime.fromtimestamp(at, UTC).date().isoformat()
    database.executemany(
        "INSERT INTO usage VALUES (?, ?, ?, ?)"
        " ON CONFLICT (tenant, day, measure) DO UPDATE SET amount = amount + excluded.amount",
        [(tenant, day, measure, amount) for (tenant, measure), amount in amounts.items()],
    )


def attempt_usage(job: Job, until_at: float) -> UsageTotals:
    """Returns the worker time and GPU time of the job's current attempt."""
    worker_s = job.spec.workers * max(0, until_at - job.started_at) if job.started_at else 0
    amounts = {(job.tenant, "worker_s"): worker_s, (job.tenant, "gpu_s"): worker_s * job.spec.gpus}
    return defaultdict(float, amounts)


class UsageRecorder:
    """Counts slot time and summed bytes in memory, and stores them every few seconds.

    They change too often to be stored each time. If a write fails, the amounts are kept for the
    next one.
    """

    def __init__(self, store: Store, manager: MemoryManager, now_at: float) -> None:
        self._store, self._manager = store, manager
        self._unsaved: UsageTotals = defaultdict(float)
        self._started_at = self._counted_at = self._saved_at = now_at

    def shift_clock(self, step_s: float) -> None:
        self._started_at += step_s
        self._counted_at += step_s
        self._saved_at += step_s

    def count_bytes(self, group: GroupRecord, before: Progress | None) -> None:
        """Counts the bytes that the group has summed since `before`, its previous report."""
        now, tenant = group.progress, group.owner.tenant
        # A group restored from the store has no previous report, and its earlier bytes are stored.
        if before and (before != Progress() or group.arrived_at >= self._started_at):
            self._unsaved[tenant, "switch_bytes"] += max(0, now.switch_bytes - before.switch_bytes)
            self._unsaved[tenant, "ring_bytes"] += max(0, now.ring_bytes - before.ring_bytes)

    def count_slots(self, now_at: float) -> None:
        """Charges every lease for the time since the last count, and saves if that is due."""
        if (elapsed_s := now_at - self._counted_at) < _COUNT_EVERY_S:
            return
        self._counted_at = now_at
        for lease in self._manager.leases.values():
            tenant = self._manager.groups[lease.group].owner.tenant
            self._unsaved[tenant, "slot_s"] += lease.own_slots * elapsed_s
        if now_at - self._saved_at > _SAVE_EVERY_S and any(self._unsaved.values()):
            with suppress(StoreError):
                with self._store.transaction() as database:
                    add_usage(database, now_at, self._unsaved)
                # The amounts are cleared only after the commit, which is where a full disk fails.
                self._unsaved, self._saved_at = defaultdict(float), now_at

    def totals(self, since: date | None, running: Iterable[Job], now_at: float) -> UsageTotals:
        """Returns the stored usage, plus what is unsaved and what the running jobs have used."""
        rows = self._store.database.execute(
            "SELECT tenant, measure, sum(amount) FROM usage WHERE day >= ?"
            " GROUP BY tenant, measure",
            [since.isoformat() if since else ""],
        )
        amounts = defaultdict(float, {(tenant, measure): n for tenant, measure, n in rows})
        for more in (self._unsaved, *(attempt_usage(job, now_at) for job in running)):
            for key, amount in more.items():
                amounts[key] += amount
        return amounts
