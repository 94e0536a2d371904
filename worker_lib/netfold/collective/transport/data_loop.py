"""Moves a rank's tensor bytes: loop.c, as a Python object."""

import ctypes

from netfold.collective import native
from netfold.collective.native import library
from netfold.collective.protocol.rank import RankStateMachine
from netfold.collective.protocol.stream import Stream
from netfold.collective.transport.rendezvous import Mesh
from netfold.collective.transport.switch_socket import SwitchSocket


class DataLoop:
    """Runs the stream, the ring and the host's tasks of a machine, without the GIL.

    `run` returns whenever the descriptor `interrupt` is readable.
    """

    def __init__(
        self, machine: RankStateMachine, mesh: Mesh, switch: SwitchSocket, interrupt: int
    ) -> None:
        self._machine, self._switch = machine, switch
        self._ring_sockets, self._shared = mesh.ring_connections, mesh.shared
        doorbells = mesh.shared.doorbells if mesh.shared else []
        self._doorbells = (ctypes.c_int * len(doorbells))(*doorbells)
        self._loop = native.Loop(seat=machine.host.seat, interrupt=interrupt)
        self._routed_lease = 0

    @property
    def has_work(self) -> bool:
        return self._machine.busy or self._sending_stream() is not None

    def _sending_stream(self) -> Stream | None:
        stream = self._machine.stream
        return stream if stream and stream.has_packets_to_send else None

    def follow_machine(self) -> None:
        """Acts on what the machine has just decided."""
        machine, lease = self._machine, self._machine.paths.lease
        if machine.host.status.to_wake:
            library.ring_doorbells(machine.host.handle, self._doorbells)
        # The route is looked up for each new lease, since a switch or an MTU may have changed.
        if lease.stream and lease.offer.lease != self._routed_lease:
            self._routed_lease = lease.offer.lease
            lease.report_route(*self._switch.face(lease.stream))

    def run(self, until_s: float) -> bool:
        """Returns when the machine has news, or at `until_s`, and says if it was interrupted."""
        machine, loop = self._machine, self._loop
        stream, place, host = self._sending_stream(), machine.ring.active, machine.working_host
        loop.stream = stream and stream.handle
        if stream:
            loop.udp = self._switch.handle_for(stream)
        loop.ring = place and machine.ring.handle
        if place:
            loop.from_previous = self._ring_sockets[place.previous].fileno()
            loop.to_next = self._ring_sockets[place.next].fileno()
        loop.host = host.handle
        loop.doorbells = ctypes.addressof(self._doorbells) if host.is_shared else None
        return bool(library.loop_run(loop, host.published, until_s))

    def close(self) -> None:
        self._switch.close()
        for connection in self._ring_sockets.values():
            connection.close()
        if self._shared:
            self._shared.close()
