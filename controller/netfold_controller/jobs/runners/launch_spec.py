"""The files through which the controller and an attempt communicate.

Every supervisor imports this module as it starts, so it loads no third-party package.
"""

import errno
import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from netfold.errors import InputError

SPEC_FILE = "orders.json"
CLAIMED_FILE = "claimed.json"
OUTCOME_FILE = "outcome.json"
SPARE_FILE = "outcome.spare"
MAX_OUTCOME_BYTES = 4096
STOP_FILE = "stop"
SUPERVISOR_LOG = "warden.log"
VERSION = 1
# These are the exit codes of `timeout`, and of a shell whose command got SIGTERM.
TIMED_OUT, CANCELLED = 124, 143

FinalState = Literal["succeeded", "failed", "cancelled", "timed_out"]


@dataclass(frozen=True)
class LaunchNode:
    """A node is one host with its consecutive ranks, as in torchrun."""

    host: str
    ranks: int
    address: str = "127.0.0.1"
    namespace: str | None = None
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LaunchSpec:
    """A launch spec holds all that a supervisor needs to run one attempt."""

    command: list[str]
    folder: str
    environment: dict[str, str]
    nodes: list[LaunchNode]
    account: str | None = None  # None means the controller's own account
    torchrun: bool = True
    time_limit_s: float | None = None
    log_bytes: int = 2**24  # for each rank
    certificate: str = ""  # the controller's, in PEM
    version: int = VERSION


@dataclass(frozen=True)
class AttemptOutcome:
    """An outcome records how and when an attempt ended."""

    state: FinalState
    exit_code: int
    reason: str = ""
    ended_at: float = field(default_factory=time.time)
    version: int = VERSION


def claim(folder: Path) -> bool:
    """Takes the attempt for the calling process. Returns False if another has taken it."""
    try:
        (folder / SPEC_FILE).rename(folder / CLAIMED_FILE)
    except FileNotFoundError:
        return False
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)  # Otherwise a power cut could undo the claim.
    os.close(descriptor)
    with suppress(OSError):  # The job may fill the disk, so its outcome's room is taken now.
        (folder / SPARE_FILE).write_bytes(b" " * MAX_OUTCOME_BYTES)
    return True


def read_launch_spec(folder: Path) -> LaunchSpec:
    """Reads a claimed attempt's spec. Raises InputError if a newer netfold wrote it."""
    fields = json.loads((folder / CLAIMED_FILE).read_text())
    if fields["version"] > VERSION:
        raise InputError(
            f"{folder / CLAIMED_FILE}: it is from a newer netfold; upgrade this host's"
        )
    return LaunchSpec(**fields | {"nodes": [LaunchNode(**node) for node in fields["nodes"]]})


def report_outcome(folder: Path, outcome: AttemptOutcome) -> None:
    """Writes the attempt's outcome atomically, unless it has one already. Raises OSError."""
    if (folder / OUTCOME_FILE).exists():
        return
    draft = folder / f"outcome.{os.uname().nodename}.{os.getpid()}"
    with suppress(FileNotFoundError):
        (folder / SPARE_FILE).rename(draft)
    # Opening it to truncate would give its room away.
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
        file.write(json.dumps(asdict(outcome)))
        file.truncate()
    with suppress(FileExistsError):
        (folder / OUTCOME_FILE).hardlink_to(draft)
    draft.unlink()


def insist_on_outcome(folder: Path, outcome: AttemptOutcome) -> None:
    """Reports an outcome, and waits for room if even the spare file was not enough."""
    while True:
        try:
            return report_outcome(folder, outcome)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        time.sleep(1)
