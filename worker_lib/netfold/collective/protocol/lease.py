"""The lease that this member has been offered, and whether the switch has confirmed it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from netfold.collective import native
from netfold.collective.codec.numbers import NumberFormat
from netfold.collective.protocol.host import max_window
from netfold.collective.protocol.messages import LeaseOffer, Mailbox, Route
from netfold.collective.protocol.peers import describe_ranks
from netfold.collective.protocol.session import REFUSED, SILENT
from netfold.collective.protocol.stream import Stream, StreamState
from netfold.collective.wire import CELL_BYTES, HEADER_BYTES

_FIRST_PROBE_WAIT_S = 0.25  # how long the ring waits for a new lease's first echo
_RETRY_REFUSED_S = 1.0
_CHANGEOVER_S = 1.0  # for this long after an offer, ranks may differ on the lease without a warning
_MIN_SAMPLES = 100
_MAX_JITTER_S = 500e-6  # what busy hosts add to the round-trip time
_OVERHEAD_BYTES = 28 + HEADER_BYTES  # the IPv4, UDP and netfold headers
_MOVED = "it has moved to the address that faces the switch, and awaits a new lease"
_COUNTERS = ("retransmits", "bad_packets", "failed_checks")


class LeaseState:
    """Takes rank 0's offers, keeps a stream for the newest, and says why it cannot be used."""

    def __init__(self, mailbox: Mailbox, numbers: NumberFormat, key: int) -> None:
        self.offer = LeaseOffer(coming=True, reason="the controller has not answered")
        self.stream: Stream | None = None
        self.timer_s = math.inf
        self.routes: dict[int, Route] = {}  # this rank's own, and on rank 0 every leader's
        self._mailbox, self._numbers, self._key = mailbox, numbers, key
        self._offered_s = -math.inf
        self._segments_without = 0
        self._round_trips = 0, 0, 0.0  # as last taken: the lease, their number and their sum
        self._past_counts: Counter[str] = Counter()

    def advance(self, now_s: float, in_session: bool) -> None:
        """Leaves the stream alone while `in_session`: settling needs it as it was at the halt."""
        for _, given in self._mailbox.take_any(LeaseOffer):
            offer = replace(given, window=min(given.window, max_window(self._numbers.block_bytes)))
            if offer.lease != self.offer.lease:
                self._past_counts = self.counts()
                self.stream = Stream(offer, self._config(offer)) if offer.lease else None
                self._offered_s, self._segments_without = now_s, 0
            self.offer = offer
        self.routes.update(self._mailbox.take_any(Route))
        # A refusal is final unless the packet that drew it was damaged, so ask once in a while.
        if in_session or not self.stream or self.stream.state != StreamState.REFUSED:
            self.timer_s = math.inf
        elif self.timer_s == math.inf:
            self.timer_s = now_s + _RETRY_REFUSED_S
        elif now_s >= self.timer_s:
            self.stream.restart(StreamState.PROBING, self.stream.status.frontier)
            self.timer_s = math.inf

    def _config(self, offer: LeaseOffer) -> native.StreamConfig:
        layout = self._mailbox.layout
        return native.StreamConfig(
            lease=offer.lease,
            secret=offer.secret,
            key=self._key,
            member=layout.leaders.index(self._mailbox.rank),
            members=len(layout.hosts),
            words=self._numbers.words,
            window=offer.window,
            # A host's ranks need time to encode a block after its exponent is agreed.
            lead=offer.window * (2 if layout.shares_memory else 1),
            slots=2 * offer.window,
            span=offer.span,
            short_asks=offer.short_asks,
        )

    def report_route(self, route: Route, moved: bool) -> None:
        """The transport calls this for each new lease, before any packet is sent under it."""
        self.routes[self._mailbox.rank] = route
        self._mailbox.send(0, route)
        if moved:  # this lease's results would go to the old address, so rank 0 asks for another
            self.stream, self.offer = None, LeaseOffer(coming=True, reason=_MOVED)

    def _route_fault(self, ranks: Iterable[int]) -> str:
        """Names the first of these ranks whose route to the switch cannot carry a block."""
        packet_bytes = self._numbers.block_bytes + _OVERHEAD_BYTES
        for rank in ranks:
            if not (route := self.routes.get(rank)) or route.mtu >= packet_bytes:
                continue
            if not route.mtu:
                return f"rank {rank} has no route to the switch at {self.offer.host}"
            fitting_bytes = (route.mtu - _OVERHEAD_BYTES) // CELL_BYTES * CELL_BYTES
            return (
                f"rank {rank}'s route to the switch has an MTU of {route.mtu}, and a block needs"
                f" {packet_bytes}; raise the MTU, or set NETFOLD_BLOCK_BYTES={fitting_bytes}"
            )
        return ""

    def ready_stream(self) -> Stream | None:
        return self.stream if self.stream and self.stream.state == StreamState.IDLE else None

    def probe_deadline_s(self) -> float:
        """Until this time, it is better to wait for the switch's echo than to take the ring."""
        stream = self.stream
        probing = stream and stream.state == StreamState.PROBING and not self.offer.borrowed
        return self._offered_s + _FIRST_PROBE_WAIT_S if probing else -math.inf

    def why_not_ready(self) -> str:
        if not self.stream:
            return self.offer.reason
        if self.stream.state == StreamState.REFUSED:
            return REFUSED
        return self._route_fault([self._mailbox.rank]) or SILENT

    def why_on_ring(self, leases: Mapping[int, int], now_s: float) -> str:
        """Explains the leases in these ranks' ballots. It is empty during a change of lease."""
        if not self.stream:
            return "" if self.offer.coming else self.offer.reason
        without = [rank for rank, lease in leases.items() if lease != self.offer.lease]
        if fault := self._route_fault(without):
            return fault
        if not without or now_s - self._offered_s < _CHANGEOVER_S:
            return ""
        if self.offer.borrowed and self.stream.status.shares_region:  # it is only busy
            return ""
        # A ballot may have been sent long ago, before the offer or before its echo.
        self._segments_without += 1
        if self._segments_without <= 2:
            return ""
        where = f"{self.offer.host}:{self.offer.port}"
        return (
            f"the switch at {where} does not answer {describe_ranks(without)}; check that the path"
            f" passes UDP and has an MTU of {self._numbers.block_bytes + _OVERHEAD_BYTES}, or lower"
            " NETFOLD_BLOCK_BYTES"
        )

    def take_round_trip_s(self) -> float | None:
        """Returns the mean round-trip time since the last call, or None with too few samples.

        A window longer than the link needs adds only time in our own queue. That must not count,
        so the mean is capped a little above the minimum.
        """
        if not (stream := self.stream):
            return None
        status, (lease, count, total_s) = stream.status, self._round_trips
        if lease != stream.offer.lease:
            count = total_s = 0
        if status.round_trips - count < _MIN_SAMPLES:
            return None
        self._round_trips = stream.offer.lease, status.round_trips, status.round_trip_total_s
        mean_s = (status.round_trip_total_s - total_s) / (status.round_trips - count)
        return float(min(mean_s, status.min_round_trip_s + _MAX_JITTER_S))

    @property
    def failed_checks(self) -> int:
        current = self.stream.status.failed_checks if self.stream else 0
        return self._past_counts["failed_checks"] + current

    def counts(self) -> Counter[str]:
        """Returns the streams' counters, summed over every lease so far."""
        stream = self.stream
        current = {name: getattr(stream.status, name) for name in _COUNTERS} if stream else {}
        return self._past_counts + Counter(current)
