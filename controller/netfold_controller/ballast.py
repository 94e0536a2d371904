"""Disk space that is set aside, so that a job can end or be cancelled when the disk is full."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_BALLAST_BYTES = 4 * 2**20
_LOAN_BYTES = 2**20  # The largest job's record fits.
_STEP_BYTES = 2**15


@contextmanager
def borrowing_from(ballast: Path) -> Iterator[None]:
    """Frees some of the ballast file for the block's writes, and then takes back what it can."""
    with suppress(OSError):
        os.truncate(ballast, max(0, ballast.stat().st_size - _LOAN_BYTES))
    try:
        yield
    finally:
        _refill(ballast)


def _refill(ballast: Path) -> None:
    with suppress(OSError), ballast.open("ab") as file:
        size = file.tell()
        with suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, _BALLAST_BYTES)
            return
        # Some file systems give nothing unless they can give all that is asked.
        for offset in range(size, _BALLAST_BYTES, _STEP_BYTES):
            os.posix_fallocate(file.fileno(), offset, _STEP_BYTES)
