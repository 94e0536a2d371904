"""Writes and reads a rank's log, which has a size limit.

A log is a few segment files, each named for the offset at which it starts. At the limit the middle
is dropped, since the beginning and the end are the most useful parts.
"""

import itertools
import os
import re
import stat
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

LAUNCHER = "launcher"
_SEGMENTS = 4
_MAX_FILES = 20_000  # Under Slurm the tenant owns the folder, and could fill it.
_SEGMENT = re.compile(r"(\w+)\.([0-9]{1,18})\.log")


def rank_log(rank: int) -> str:
    return f"rank{rank}"


class LogWriter:
    """Appends to one log, keeping at most `max_bytes`. Data that cannot be written is dropped."""

    def __init__(self, folder: Path, name: str, max_bytes: int) -> None:
        self._folder, self._name = folder, name
        self._segment_bytes = max(1, max_bytes // _SEGMENTS)
        self._offset = 0
        self._file: BinaryIO | None = None
        self._later_segments: deque[Path] = deque()
        self.tail = b""

    def write(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-1000:]
        while data:
            room = self._segment_bytes - self._offset % self._segment_bytes
            with suppress(OSError):  # A full disk must not stop the training.
                if room == self._segment_bytes:
                    self._begin_segment()
                if self._file:
                    self._file.write(data[:room])
            self._offset += min(room, len(data))
            data = data[room:]

    def _begin_segment(self) -> None:
        self.close()
        path = self._folder / f"{self._name}.{self._offset}.log"
        if self._offset:
            self._later_segments.append(path)
        if len(self._later_segments) == _SEGMENTS:
            self._later_segments.popleft().unlink(missing_ok=True)
        self._file = path.open("ab", buffering=0)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def read_own_file(folder: Path, name: str, offset: int, max_bytes: int) -> bytes:
    """Reads from a regular file of the folder's owner, and returns b"" for anything else.

    Under Slurm the tenant owns the folder, and could leave a link there to someone else's file.
    """
    try:
        descriptor = os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return b""
    try:
        found = os.fstat(descriptor)
        is_own = stat.S_ISREG(found.st_mode) and found.st_uid == folder.stat().st_uid
        return os.pread(descriptor, max_bytes, offset) if is_own else b""
    finally:
        os.close(descriptor)


class LogReader:
    """Reads the logs of one attempt, from the segments that exist when the reader is made."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._starts: defaultdict[str, list[int]] = defaultdict(list)
        with suppress(OSError), os.scandir(folder) as entries:
            names = (entry.name for entry in itertools.islice(entries, _MAX_FILES))
            for match in filter(None, map(_SEGMENT.fullmatch, names)):
                self._starts[match[1]].append(int(match[2]))

    def read(
        self, name: str, offset: int, max_bytes: int, whole_lines: bool
    ) -> tuple[str, int, bool]:
        """Returns the text at `offset`, the offset after it, and whether more can be read now.

        A gap in the log reads as a one-line note. With `whole_lines`, a last line that is not yet
        complete is held back.
        """
        data, starts = b"", sorted(self._starts[name])
        for start in starts:
            if start > offset + len(data) and not data:
                note = f"[netfold: {start - offset:,} bytes are left out here, to cap the log]\n"
                return note, start, True
            if start <= offset + len(data) and len(data) < max_bytes:
                position = offset + len(data) - start
                segment = f"{name}.{start}.log"
                data += read_own_file(self._folder, segment, position, max_bytes - len(data))
        is_full = len(data) == max_bytes
        before_gap = not is_full and any(start > offset + len(data) for start in starts)
        if is_full or (whole_lines and not before_gap):
            end = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1  # Progress bars end in "\r".
            data = data[: end or (_whole_characters(data) if is_full else 0)]
        return data.decode(errors="replace"), offset + len(data), is_full or before_gap


def _whole_characters(data: bytes) -> int:
    starts = (len(data) - back for back in range(1, 5) if data[-back] & 0xC0 != 0x80)
    return next(starts, len(data))
