"""The data plane, as the control plane and the tests see it."""

import ctypes
import struct
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from netfold_switch.compiler.program import JitProgram
from netfold_switch.native import library

_RECORD_HEADER = struct.Struct("II")  # the port and the size of the frame that follows
_OUTPUT_BYTES = 2**21


class SwitchPipeline:
    """Holds the running program and its replication groups, which can change while packets flow.

    It drops every packet until a program is loaded.
    """

    def __init__(self) -> None:
        self.handle = library.pipeline_new()
        weakref.finalize(self, library.pipeline_free, self.handle).atexit = False
        self._program: JitProgram | None = None
        self._groups: dict[int, bytes] = {}  # C holds pointers into these
        self._output: ctypes.Array[ctypes.c_char] | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps packets out of the pipeline, so that none sees a change that is half made."""
        library.pipeline_lock(self.handle)
        try:
            yield
        finally:
            library.pipeline_unlock(self.handle)

    def load(self, program: JitProgram) -> None:
        """Replaces the running program, and deletes every group."""
        with self.locked():
            library.pipeline_load(self.handle, program.native)
            self._program = program
            self._groups.clear()

    def set_group(self, group_id: int, replicas: Sequence[tuple[int, int]]) -> None:
        """Sets a group's replicas, each a port and an instance. No replicas delete it.

        A multicast group has its own id, and clone sessions follow from FIRST_CLONE_SESSION.
        """
        packed = b"".join(struct.pack("HH", *replica) for replica in replicas)
        with self.locked():
            library.pipeline_set_group(self.handle, group_id, packed, len(replicas))
            self._groups[group_id] = packed

    def inject(self, port: int, frame: bytes, now_s: float = 0) -> list[tuple[int, bytes]]:
        """Processes one frame without sockets, and returns each port and frame that leaves."""
        if self._output is None:
            self._output = ctypes.create_string_buffer(_OUTPUT_BYTES)
        end = library.pipeline_inject(
            self.handle, frame, len(frame), port, round(now_s * 1e6), self._output, _OUTPUT_BYTES
        )
        records, offset, frames = ctypes.string_at(self._output, end), 0, []
        while offset < end:
            egress_port, size_bytes = _RECORD_HEADER.unpack_from(records, offset)
            start = offset + _RECORD_HEADER.size
            offset = start + size_bytes
            frames.append((egress_port, records[start:offset]))
        return frames
