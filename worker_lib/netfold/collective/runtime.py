"""Puts one rank together: its state machine, its progress thread and rank 0's heartbeat."""

import hashlib
import logging
import threading
import time
from collections import Counter
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from ipaddress import IPv4Address

from netfold.collective.codec.operand import Form, Operand
from netfold.collective.control.heartbeat import HeartbeatThread
from netfold.collective.control.leases import LeaseDistributor
from netfold.collective.control.messages import Heartbeat, HeartbeatReply, RankAddress
from netfold.collective.control.meter import StepMeter
from netfold.collective.control.trace import CounterTrace
from netfold.collective.protocol.config import GroupConfig
from netfold.collective.protocol.rank import Collective, RankStateMachine
from netfold.collective.protocol.ring_order import order_by_host
from netfold.collective.settings import Settings
from netfold.collective.transport.progress import ProgressThread
from netfold.collective.transport.rendezvous import Mesh
from netfold.collective.transport.switch_socket import SwitchSocket
from netfold.errors import CollectiveError

_FIRST_LEASE_S = 3.0  # how long a new group waits, so that its first sum can use the switch
_HAND_OVER_S = 0.5
_log = logging.getLogger("netfold")


@cache
def warn_once(message: str) -> None:
    _log.warning("netfold: %s", message)


class RankRuntime:
    """Runs one rank's threads from when its group has met until it is closed.

    Its caller submits operands with futures, which fail with CollectiveError.
    """

    def __init__(self, rank: int, mesh: Mesh, settings: Settings, timeout_s: float) -> None:
        key = int.from_bytes(hashlib.blake2b(mesh.secret, digest_size=8).digest())
        config = GroupConfig(
            mesh.layout, key, timeout_s, settings.numbers, switch_only=settings.path == "switch"
        )
        self._rank, self._mesh, self._settings = rank, mesh, settings
        self._machine = RankStateMachine(rank, config, mesh.shared.memory if mesh.shared else None)
        self._paths = self._machine.paths
        self._distributor = LeaseDistributor(
            self._paths, settings.follows_topology, may_use_ring=not config.switch_only
        )
        switch = SwitchSocket(mesh.udp, settings.offload, settings.host_is_pinned, settings.dscp)
        self._progress = ProgressThread(self._machine, mesh, switch, self._after_advance)
        self._heartbeat: HeartbeatThread | None = None
        self._offered = threading.Event()
        self._handed_over: threading.Event | None = None
        self._logged_path = self._logged_remark = ""
        self.meter = StepMeter(time.monotonic())
        self._trace = (
            CounterTrace(settings.trace, self.counts) if settings.trace and rank == 0 else None
        )

        if rank == 0:
            if mesh.why_unshared:
                warn_once(f"{mesh.why_unshared}, so each sends its own copy of every tensor")
            if settings.follows_topology:
                hosts = [mesh.endpoints[leader].host for leader in mesh.layout.leaders]
                self._paths.reorder_ring(order_by_host(hosts))
            self._heartbeat = HeartbeatThread(self._report, self._apply_reply, self._apply_outage)
        self._progress.start()
        if rank in mesh.layout.leaders:
            self._offered.wait(_FIRST_LEASE_S)

    def submit(
        self, operand: Operand, future: Future[None], blocking: bool, timeout_s: float | None
    ) -> None:
        """`blocking` says that the caller will wait at once, and so may as well do the work."""
        if self._progress.is_borrowed_here:
            raise CollectiveError("a signal handler started a collective in the middle of another")

        def on_done(error: CollectiveError | None) -> None:
            if self._rank == 0:
                self._note_finish(operand)
            if error:
                future.set_exception(CollectiveError(*error.args))
            else:
                future.set_result(None)

        collective = Collective(operand, on_done, timeout_s)
        if self._rank == 0:
            self.meter.start(time.monotonic())
        is_quick = blocking and operand.form is Form.ROWS and operand.has_arrived
        if is_quick and self._progress.run_inline(collective):
            return
        if not self._progress.call(lambda: self._machine.submit(collective)):
            on_done(self._machine.failure or CollectiveError("this group is closed"))

    def wake(self) -> None:
        """Has the machine look again at what it waits for."""
        self._progress.call(lambda: None)

    def counts(self) -> Counter[str]:
        return self._machine.totals()

    def close(self, linger_s: float, abort_reason: str = "") -> None:
        """Leaves the group, and serves peers that lack their last sums for up to `linger_s`.

        With a reason, it first fails any collective that is under way.
        """

        def begin() -> None:
            if self._machine.busy and abort_reason:
                self._machine.fail(CollectiveError(f"rank {self._rank} {abort_reason}"))
            self._progress.leave_within(linger_s)
            self._machine.close()

        self._progress.call(begin)
        self._progress.join()
        if self._trace:
            self._trace.note(always=True)
        if self._heartbeat:
            self._heartbeat.stop()
            self._heartbeat.join()

    def abandon(self) -> None:
        """Closes a forked child's copies of the sockets, and sends nothing to the peers."""
        self._progress.close_descriptors()

    # On whichever thread runs the machine

    def _note_finish(self, operand: Operand) -> None:
        self.meter.finish(operand, time.monotonic())
        self._log_path()
        if self._trace:
            self._trace.note()

    def _after_advance(self) -> None:
        machine = self._machine
        if not self._offered.is_set() and (machine.failure or not self._paths.lease.offer.coming):
            self._offered.set()
        if not self._heartbeat:
            return
        if machine.failure or machine.peers.lost_a_peer:
            self._heartbeat.stop()
        self._log_path()
        if self._handed_over and self._distributor.has_handed_over:
            self._handed_over.set()
            self._handed_over = None

    def _log_path(self) -> None:
        """Only rank 0 logs, so that a job's log has each line once."""
        path_log, asked_for_ring = self._paths.path_log, self._settings.path == "ring"
        path = path_log.description
        if path and asked_for_ring:
            path = "on the host ring: NETFOLD_PATH=ring asks for it"
        if path != self._logged_path:
            self._logged_path = path
            _log.info("netfold: %d ranks sum %s", len(self._mesh.endpoints), path)
        if path_log.remark != self._logged_remark:
            self._logged_remark = path_log.remark
            _log.info("netfold: %s", path_log.remark)
        while path_log.warnings and not asked_for_ring:
            warn_once(f"summing on the host ring: {path_log.warnings.popleft()}")

    # On the heartbeat's thread

    def _report(self) -> Heartbeat:
        settings, counts = self._settings, self.counts()
        needs = settings.needs
        if settings.path == "ring":  # such a group asks only for the order of its ring
            needs = replace(needs, min_slots=0, max_slots=0)
        return Heartbeat(
            job=settings.job,
            members=tuple(map(self._address_of, self._mesh.layout.leaders)),
            block_bytes=settings.numbers.block_bytes,
            needs=needs,
            can_borrow=settings.path == "auto",
            progress=replace(
                self.meter.report(time.monotonic()),
                switch_bytes=counts["switch_bytes"],
                ring_bytes=counts["ring_bytes"],
                fallbacks=counts["fallbacks"],
                turned_away=counts["turned_away"],
                round_trip_s=self._paths.lease.take_round_trip_s(),
            ),
            holding=self._distributor.holding,
            spent=self._distributor.spent,
        )

    def _address_of(self, rank: int) -> RankAddress:
        endpoint, route = self._mesh.endpoints[rank], self._paths.lease.routes.get(rank)
        host, port = (route.host, route.port) if route else (endpoint.host, endpoint.udp_port)
        ranks = len(self._mesh.layout.host_of(rank))
        return RankAddress(IPv4Address(host), port, endpoint.node, ranks)

    def _apply_reply(self, reply: HeartbeatReply) -> None:
        """Returns when the ranks have left any old lease, so that the next heartbeat can say so."""
        handed_over = threading.Event()

        def take() -> None:
            self._distributor.apply_reply(reply)
            self._handed_over = handed_over

        if self._progress.call(take):
            handed_over.wait(_HAND_OVER_S)

    def _apply_outage(self, reason: str) -> None:
        self._progress.call(lambda: self._distributor.apply_outage(reason))
