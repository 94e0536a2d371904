"""What each tenant has used, by the day."""

import sqlite3
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, date, datetime

from netfold_controller.store import Store

MEASURES = ("jobs", "worker_s", "gpu_s", "slot_s", "switch_bytes", "ring_bytes")

Amounts = defaultdict[tuple[str, str], float]  # by tenant and measure


def add_usage(
    database: sqlite3.Connection, at: float, amounts: Mapping[tuple[str, str], float]
) -> None:
    day = datetime.fromtimestamp(at, UTC).date().isoformat()
    database.executemany(
        "INSERT INTO usage VALUES (?, ?, ?, ?)"
        " ON CONFLICT (tenant, day, measure) DO UPDATE SET amount = amount + excluded.amount",
        [(tenant, day, measure, amount) for (tenant, measure), amount in amounts.items()],
    )


def stored_usage(store: Store, since: date | None) -> Amounts:
    rows = store.database.execute(
        "SELECT tenant, measure, sum(amount) FROM usage WHERE day >= ? GROUP BY tenant, measure",
        [since.isoformat() if since else ""],
    )
    return defaultdict(float, {(tenant, measure): amount for tenant, measure, amount in rows})
