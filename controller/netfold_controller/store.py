"""The store is the SQLite file in which the controller keeps all that must outlive it."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import psutil
from pydantic import TypeAdapter

from netfold.collective.control.messages import Registration
from netfold.errors import InputError, NetfoldError
from netfold_controller.ballast import borrowing_from
from netfold_controller.memory.groups import Owner
from netfold_controller.memory.leases import Lease

_APPLICATION_ID = int.from_bytes(b"NFLD")
# Each list takes a store from one version to the next. Append new lists, and never edit old ones.
MIGRATIONS = [
    [
        f"PRAGMA application_id = {_APPLICATION_ID}",
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        "CREATE TABLE groups (id TEXT PRIMARY KEY, registration TEXT NOT NULL, arrived_at REAL,"
        " tenant TEXT NOT NULL, job_id TEXT NOT NULL)",
        "CREATE TABLE leases (id INTEGER PRIMARY KEY, lease TEXT NOT NULL)",
        "CREATE TABLE tenants (name TEXT PRIMARY KEY, tenant TEXT NOT NULL)",
        "CREATE TABLE jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, tenant TEXT NOT NULL, key TEXT,"
        " name TEXT NOT NULL, state TEXT NOT NULL, ended_at REAL, job TEXT NOT NULL)",
        "CREATE UNIQUE INDEX jobs_by_key ON jobs (tenant, key)",
        "CREATE INDEX jobs_by_name ON jobs (tenant, name)",
        "CREATE INDEX jobs_by_state ON jobs (state, tenant)",
        "CREATE INDEX jobs_by_end ON jobs (ended_at, tenant)",
        "CREATE TABLE usage (tenant TEXT NOT NULL, day TEXT NOT NULL, measure TEXT NOT NULL,"
        " amount REAL NOT NULL, PRIMARY KEY (tenant, day, measure))",
    ],
]
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "9p", "fuse.")
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
_LEASE = TypeAdapter(Lease)
_REGISTRATION = TypeAdapter(Registration)


class StoreError(NetfoldError):
    """A write failed, and changed nothing."""


class StoredGroup(NamedTuple):
    id: str
    registration: Registration
    arrived_at: float
    owner: Owner = Owner()


class Store:
    """Opens or creates the file, and migrates it to the current format.

    With no path, the store is kept in memory. A file that is damaged, too new or another program's
    raises InputError and is left untouched. A write that fails raises StoreError.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        try:
            version = _inspect(path) if path and path.exists() else 0
            with self._room_to_write():
                if path and not path.exists():
                    path.touch(mode=0o600)  # It holds secrets.
                self.database = sqlite3.connect(path or ":memory:", isolation_level=None)
                # A write-ahead log is indexed in shared memory, which a network cannot share.
                is_remote = path and network_file_system(path.resolve())
                self.database.execute(f"PRAGMA journal_mode = {'DELETE' if is_remote else 'WAL'}")
                self.database.execute("PRAGMA synchronous = FULL")
                self._migrate(version)
            self._group_ids = {group.id for group in self.groups()}
            self._lease_ids = {lease.id for lease in self.leases()}
        except (sqlite3.Error, OSError, ValueError) as error:
            raise InputError(
                f"{path}: cannot open the controller's store: {error}. {_remedy(path, error)}"
            ) from None

    def _room_to_write(self) -> AbstractContextManager[None]:
        return borrowing_from(self._path.with_suffix(".ballast")) if self._path else nullcontext()

    def _migrate(self, version: int) -> None:
        if version < len(MIGRATIONS):
            with self.transaction():
                for statements in MIGRATIONS[version:]:
                    for statement in statements:
                        self.database.execute(statement)
                self.database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    @contextmanager
    def transaction(self, urgent: bool = False) -> Iterator[sqlite3.Connection]:
        """Commits the block's statements together. On failure it rolls back with StoreError.

        An urgent transaction may use the disk space that the store keeps in reserve.
        """
        try:
            with self._room_to_write() if urgent else nullcontext():
                self.database.execute("BEGIN IMMEDIATE")
                with self.database:
                    yield self.database
        except sqlite3.Error as error:
            raise StoreError(f"{self._path}: cannot write the store: {error}") from error

    def close(self) -> None:
        self.database.close()

    def setting(self, name: str) -> str | None:
        row = self.database.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def save_setting(self, name: str, value: str) -> None:
        with self.transaction() as database:
            database.execute("REPLACE INTO settings VALUES (?, ?)", [name, value])

    @property
    def last_lease_id(self) -> int:
        return int(self.setting("last_lease_id") or 0)

    def groups(self) -> list[StoredGroup]:
        rows = self.database.execute("SELECT * FROM groups ORDER BY arrived_at")
        return [
            StoredGroup(id_, _REGISTRATION.validate_json(text), at, Owner(*owner))
            for id_, text, at, *owner in rows
        ]

    def leases(self) -> list[Lease]:
        return [
            _LEASE.validate_json(text) for _, text in self.database.execute("SELECT * FROM leases")
        ]

    def add_group(self, group: StoredGroup) -> None:
        registration = _REGISTRATION.dump_json(group.registration).decode()
        row = group.id, registration, group.arrived_at, *group.owner
        with self.transaction() as database:
            database.execute("REPLACE INTO groups VALUES (?, ?, ?, ?, ?)", row)
        self._group_ids.add(group.id)

    def save(self, group_ids: Collection[str], leases: Iterable[Lease], last_lease_id: int) -> None:
        """Replaces the stored leases and deletes the groups not listed, in one transaction."""
        wanted = {lease.id: lease for lease in leases}
        departed = self._group_ids.difference(group_ids)
        if wanted.keys() == self._lease_ids and not departed:
            return
        added = [(i, _LEASE.dump_json(wanted[i]).decode()) for i in wanted.keys() - self._lease_ids]
        with self.transaction() as database:
            database.executemany("DELETE FROM groups WHERE id = ?", zip(departed))
            database.executemany(
                "DELETE FROM leases WHERE id = ?", zip(self._lease_ids - wanted.keys())
            )
            database.executemany("REPLACE INTO leases VALUES (?, ?)", added)
            database.execute("REPLACE INTO settings VALUES ('last_lease_id', ?)", [last_lease_id])
        self._group_ids -= departed
        self._lease_ids = set(wanted)


def back_up(path: Path, target: Path) -> None:
    """Copies the store consistently, even while a controller is writing to it.

    Raises InputError if there is no store, or if `target` exists or cannot be written.
    """
    if not path.exists():
        raise InputError(f"{path}: there is no store to copy; set NETFOLD_HOME")
    try:
        target.touch(mode=0o600, exist_ok=False)
    except OSError as error:
        raise InputError(f"{target}: cannot make it: {error.strerror}") from None
    try:
        with closing(_open_to_read(path)) as database:
            database.execute("VACUUM INTO ?", [str(target.resolve())])
        with closing(sqlite3.connect(target)) as copy, copy:
            copy.execute("REPLACE INTO settings VALUES ('is_backup', 'true')")
    except sqlite3.Error as error:
        target.unlink()
        raise InputError(f"{path}: cannot copy it to {target}: {error}") from None


def network_file_system(path: Path) -> str:
    """Returns the type of the file system that holds the path if it is a network's, or else ''."""
    mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    kind = innermost.fstype if innermost else ""
    return kind if kind.startswith(_NETWORK_FILE_SYSTEMS) else ""


def _open_to_read(path: Path) -> sqlite3.Connection:
    # After a crash, a rollback journal must be played back before anything can be read.
    mode = "rw" if path.with_name(f"{path.name}-journal").exists() else "ro"
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode={mode}", uri=True)


def _remedy(path: Path | None, error: Exception) -> str:
    if isinstance(error, ValueError) or getattr(error, "sqlite_errorname", "").startswith(_DAMAGE):
        return "Restore a backup, or move the file away to start with an empty store"
    if path and (kind := network_file_system(path.resolve())):
        return (
            f"It is on a network file system ({kind}), and SQLite needs locks that work there."
            " Move the folder to a local disk, and set NETFOLD_HOME"
        )
    return "Check that its folder can be written, and that its disk has room"


def _inspect(path: Path) -> int:
    """Returns the file's version. It only reads, so that a refused file stays as it was."""
    with closing(_open_to_read(path)) as database:
        application, version, verdict = (
            database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("application_id", "user_version", "quick_check")
        )
        is_empty = not database.execute("SELECT 1 FROM sqlite_master").fetchone()
    if verdict != "ok":
        raise ValueError(f"it is damaged ({verdict.splitlines()[-1]})")
    if version > len(MIGRATIONS):
        raise ValueError(
            f"its format is version {version}, from a newer netfold; this one reads up to"
            f" {len(MIGRATIONS)}, so upgrade netfold"
        )
    if application != _APPLICATION_ID and not is_empty:
        raise ValueError("it is some other program's database")
    return int(version)
