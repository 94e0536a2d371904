"""The data plane: a program that can be replaced while packets flow, and its multicast groups."""

import ctypes
import struct
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from netfold_switch.compiler.program import Program
from netfold_switch.native import library

_RECORD = struct.Struct("II")
_OUTPUT_BYTES = 2**21


class Pipeline:
    def __init__(self) -> None:
        self.handle = library.pipeline_new()
        weakref.finalize(self, library.pipeline_free, self.handle).atexit = False
        self._program: Program | None = None
        self._groups: dict[int, bytes] = {}  # C points into these
        self._output: ctypes.Array[ctypes.c_char] | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """No packet is in the pipeline during this, so none sees half a change."""
        library.pipeline_lock(self.handle)
        try:
            yield
        finally:
            library.pipeline_unlock(self.handle)

    def load(self, program: Program) -> None:
        with self.locked():
            library.pipeline_load(self.handle, program.native)
            self._program = program
            self._groups.clear()

    def set_group(self, group_id: int, replicas: Sequence[tuple[int, int]]) -> None:
        """Each replica is a port and an instance."""
        packed = b"".join(struct.pack("HH", *replica) for replica in replicas)
        with self.locked():
            library.pipeline_set_group(self.handle, group_id, packed, len(replicas))
            self._groups[group_id] = packed

    def inject(self, port: int, frame: bytes) -> list[tuple[int, bytes]]:
        """Processes one frame without sockets, and returns each port and frame that leaves."""
        output = self._output = self._output or ctypes.create_string_buffer(_OUTPUT_BYTES)
        end = library.pipeline_inject(self.handle, frame, len(frame), port, output, _OUTPUT_BYTES)
        written, at, frames = ctypes.string_at(output, end), 0, []
        while at < end:
            out_port, size = _RECORD.unpack_from(written, at)
            at += _RECORD.size + size
            frames.append((out_port, written[at - size : at]))
        return frames
