"""Gives out job ids, and none twice, even after the store is restored from a backup.

The spool outlives a restored store, so the last id is kept there too, as the name of an empty file.
Renaming that file needs no disk space.
"""

import re
from contextlib import suppress
from pathlib import Path

from netfold_controller.store import Store, StoreError

_MARK = "last-id"
_GAP_AFTER_RESTORE = 1_000_000


class JobIds:
    """Counts on from the highest id that the store or the spool has seen."""

    def __init__(self, store: Store, spool: Path) -> None:
        self._spool = spool
        row = store.database.execute(
            "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'"
        ).fetchone()
        names = (re.match(r"(\d{1,17})\.", path.name) for path in spool.glob("*"))
        in_spool = [int(name[1]) for name in names if name]
        self.last = max([row[0] if row else 0, *in_spool])
        if store.setting("is_backup") == "true":
            if not in_spool:  # The spool was lost too, so nothing says how far the ids had come.
                self.mark_used(self.last + _GAP_AFTER_RESTORE)
            with suppress(StoreError):
                store.save_setting("is_backup", "false")

    def mark_used(self, job_id: int) -> None:
        old, new = (self._spool / f"{number}.{_MARK}" for number in (self.last, job_id))
        self.last = job_id
        with suppress(OSError):  # The store has the id too.
            if old.exists():
                old.rename(new)
            else:
                new.touch()
