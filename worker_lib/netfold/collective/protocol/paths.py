"""Knows whether the members are on the switch or on the ring, and changes between the two."""

import math
from collections import Counter
from typing import NamedTuple

from netfold.collective import native
from netfold.collective.codec.operand import Operand
from netfold.collective.protocol.balance import PathBalancer, PathSplit
from netfold.collective.protocol.config import GroupConfig
from netfold.collective.protocol.host import Host
from netfold.collective.protocol.lease import LeaseState
from netfold.collective.protocol.messages import Mailbox, RingOrder
from netfold.collective.protocol.path_log import PathLog
from netfold.collective.protocol.ring import Ring, RingPlace, Segment
from netfold.collective.protocol.session import BUSY, DAMAGED, SILENT, UNREACHABLE, Session
from netfold.collective.protocol.stream import Stream
from netfold.collective.protocol.waiting import Waiting
from netfold.errors import CollectiveError

_SWITCH_ONLY_WAIT_S = 5.0  # how long NETFOLD_PATH=switch waits for a lease that is being replaced
_SLOW = "the switch is overloaded, or slower than the ring"


class Vote(NamedTuple):
    """What every member has learnt from the ballots before a segment."""

    place: RingPlace
    ballots: dict[int, native.Ballot]  # by each member's leader
    stream: Stream | None  # of the lease that every member has proposed

    @property
    def needs_ring(self) -> bool:
        return any(ballot.nonfinite for ballot in self.ballots.values())

    @property
    def is_paired(self) -> bool:
        """Whether every member has offered the same partner."""
        partners = {ballot.partner for ballot in self.ballots.values()}
        return len(partners) == 1 and partners != {0}

    @property
    def split(self) -> PathSplit:
        split = PathSplit(self.ballots[0].ring_share, self.ballots[0].min_split_bytes)
        if not (0 <= split.ring_share <= 1 and split.min_bytes >= 0):
            raise CollectiveError("rank 0 split the collective between the paths in no valid way")
        return split


class PathSelector:
    """Holds votes, and starts and ends sessions, for a member. On a follower, it stays idle.

    A vote raises MismatchError if the ranks disagree on the collective. Any other CollectiveError
    from this class ends the group.
    """

    def __init__(self, mailbox: Mailbox, host: Host, ring: Ring, config: GroupConfig) -> None:
        self.mailbox, self.ring, self._host, self._config = mailbox, ring, host, config
        self.lease = LeaseState(mailbox, config.numbers, config.key)
        self.session: Session | None = None
        self.balancer = PathBalancer(len(config.layout.hosts))  # only rank 0's is advised
        self.split = PathSplit()  # as of the last vote, so it is the same on every member
        self.counts: Counter[str] = Counter()
        self.path_log = PathLog()
        self.wake_s = math.inf
        self.now_s = 0.0
        self.number = 0  # of the current collective

        self._orders = [list(range(len(config.layout.hosts)))]  # all that this member has had
        self._newest_order = self._orders[0]  # that rank 0 has sent
        self._places: dict[int, RingPlace] = {}
        self._order = 0  # the one in use
        self._met_nonfinite = False  # in the last session, until a ballot has said so
        self._fault = ""  # why the last session ended, until the ring takes over
        self._stranded: CollectiveError | None = None  # to raise, unless a mismatch explains it
        self._failed_checks_before = 0  # as of when the current collective began

    @property
    def stream(self) -> Stream | None:
        """The stream whose packets should be moved now."""
        if self.session and not self.session.settled:
            return self.session.stream if self.session.live else None
        return self.lease.stream

    @property
    def is_ahead(self) -> bool:
        """Whether the stream has begun the next collective's run by itself."""
        return bool(self.session and self.session.stream_is_ahead)

    def reorder_ring(self, members: list[int]) -> None:
        """Rank 0 calls this. The ring takes the order once every member's ballot counts it."""
        if members != self._newest_order:
            self._newest_order = members
            self.mailbox.broadcast(self._config.layout.leaders, RingOrder(members))

    def advance(self, now_s: float) -> None:
        self.now_s = now_s
        session = self.session
        self.balancer.advance(now_s)
        self.lease.advance(now_s, bool(session and not session.settled))
        if self.mailbox.holds(RingOrder):
            self._orders += [order.members for _, order in self.mailbox.take_any(RingOrder)]
        if session:
            self._advance_session(session)

    def _advance_session(self, session: Session) -> None:
        session.advance(self.now_s)
        rate_bps = session.stream.take_rate_bps()
        if session.stream is not self.lease.stream:
            self.halt()
        elif not self.ring.active:  # Beside a segment, the switch is judged when that ends.
            if rate_bps is not None:
                self.balancer.note_switch(rate_bps)
            if self._needs_a_vote():
                self.halt()

    def _needs_a_vote(self) -> bool:
        """Whether rank 0 now wants a split so unlike the present one that it cannot wait."""
        wanted, present = self.balancer.split, self.split
        divides_more = wanted.min_bytes < present.min_bytes / 2
        spares_ring = wanted.ring_share < present.ring_share / 2
        return self.mailbox.rank == 0 and (
            self.balancer.shuns_switch or divides_more or spares_ring
        )

    def halt(self, fault: str = "") -> None:
        if self.session:
            self.session.halt(fault)
            self.session.advance(self.now_s)

    def begin(self, number: int) -> None:
        self.number = number
        if not self.is_ahead:
            self._failed_checks_before = self._failed_checks()

    def excuse_switch(self) -> None:
        """Ranks that disagree make the switch's sums fail their check, or never come."""
        self._fault, self._stranded = "", None
        self.counts["failed_checks"] -= self._failed_checks() - self._failed_checks_before

    def _failed_checks(self) -> int:
        return self.counts["failed_checks"] + self.lease.failed_checks

    # Sessions

    def start_session(self, stream: Stream) -> Session:
        session = self.session = Session(self.mailbox, stream)
        self.path_log.note_switch(stream.offer, bool(self.split.ring_share))
        self._advance_session(session)
        return session

    def leave_session(self) -> Waiting[None]:
        if not (session := self.session):
            return
        self.halt()
        yield from session.await_steady()
        self.session, self._met_nonfinite = None, session.met_nonfinite
        for rank, fault in session.faults.items():
            if self._config.switch_only and fault in (SILENT, UNREACHABLE):
                self._stranded = self._stranded or _no_switch_error(fault, rank)
            if fault not in ("", BUSY):
                self._fault = fault
        if SILENT in session.faults.values():
            self.balancer.note_silence()
        if BUSY in session.faults.values():
            self.counts["turned_away"] += 1

    # Votes

    def lease_to_propose(self, operand: Operand, blocks: range) -> Stream | None:
        # A block whose sum failed its check is done again on the ring.
        if self.session or (self._fault == DAMAGED and not self._config.switch_only):
            return None
        stream = None if self.balancer.shuns_switch else self.lease.ready_stream()
        return stream if stream and operand.suits_a_switch and stream.has_room_for(blocks) else None

    def await_lease(self, operand: Operand, blocks: range) -> Waiting[Stream | None]:
        """Returns the lease to propose, after waiting for one if that is likely to pay."""
        switch_only, since_s = self._config.switch_only, self.now_s
        while operand.suits_a_switch and not (self.session or self._stranded):
            if stream := self.lease_to_propose(operand, blocks):
                self.wake_s = math.inf
                return stream
            if not switch_only:
                self.wake_s = self.lease.probe_deadline_s()
            elif self.lease.stream or self.lease.offer.coming:
                self.wake_s = since_s + min(_SWITCH_ONLY_WAIT_S, self._config.timeout_s / 2)
            else:
                self.wake_s = self.now_s
            if self.now_s >= self.wake_s:
                if switch_only:
                    raise _no_switch_error(self.lease.why_not_ready(), self.mailbox.rank)
                break
            yield
        self.wake_s = math.inf
        return None

    def agree(self, operand: Operand, divided: bool) -> Waiting[None]:
        """Only finds whether the ranks agree on the call. The host's own may be `divided` on it."""
        yield from self.leave_session()
        yield from self.vote(operand, range(0), Segment(), divided=divided)

    def vote(
        self,
        operand: Operand,
        left: range,
        segment: Segment,
        stream: Stream | None = None,
        partner: int = 0,
        divided: bool = False,
    ) -> Waiting[Vote]:
        """Proposes the lease of `stream`, for a collective that has these blocks `left`."""
        ballot = native.Ballot(
            operand.salt + (self.number << 32) + len(left),
            stream.offer.lease if stream else 0,
            partner,
            *self.balancer.split,
            len(self._orders) - 1,
            divided,
            self._met_nonfinite,
        )
        place, self._met_nonfinite = self._place(), False
        ballots = yield from self.ring.vote(place, ballot, segment)
        self._order = min(ballot.order for ballot in ballots.values())
        # Ranks that disagree can send packets of unlike lengths, which the switch meets in silence.
        # So the switch is blamed only now that they are known to agree.
        if self._stranded:
            raise self._stranded
        if stream and all(ballot.lease == stream.offer.lease for ballot in ballots.values()):
            vote, self._fault = Vote(place, ballots, stream), ""
        else:
            vote = Vote(place, ballots, None)
        self.split = vote.split if vote.stream or self.session else PathSplit()
        return vote

    def sum_on_ring(self, vote: Vote) -> Waiting[None]:
        """Sums the segment of this vote, and times it and any run beside it."""
        session, began_s, status = self.session, self.now_s, self.ring.status
        sent_before, received_before = status.sent_bytes, status.received_bytes
        unfinished = len(session.unfinished) if session else 0
        yield from self.ring.sum(vote.place)
        elapsed_s = self.now_s - began_s
        # The root of a reduce only receives, and that of a broadcast only sends.
        link_bytes = max(status.sent_bytes - sent_before, status.received_bytes - received_before)
        if not session:
            self.balancer.note_ring(link_bytes, elapsed_s)
        elif session.live:
            switch_bytes = (unfinished - len(session.unfinished)) * self._config.numbers.block_bytes
            until_s = self.now_s if session.unfinished else session.stream.status.progress_s
            self.balancer.note_both(link_bytes, elapsed_s, switch_bytes, until_s - began_s)

    def _place(self) -> RingPlace:
        if self._order not in self._places:
            config, order = self._config, self._orders[self._order]
            place = RingPlace(
                self.mailbox.rank, config.layout, order, self._host, config.chunk_blocks
            )
            self._places = {self._order: place}
        return self._places[self._order]

    def note_fallback(self, vote: Vote) -> None:
        if self._fault:
            self.counts["fallbacks"] += 1
            self.path_log.note_ring(self._fault)
        elif self.balancer.shuns_switch and self.lease.stream:
            self.path_log.note_ring(_SLOW if self.balancer.has_timed_ring else "")
        else:
            leases = {rank: ballot.lease for rank, ballot in vote.ballots.items()}
            self.path_log.note_ring(self.lease.why_on_ring(leases, self.now_s))
        self._fault = ""


def _no_switch_error(reason: str, rank: int) -> CollectiveError:
    return CollectiveError(
        f"rank {rank} cannot use the switch: {reason}."
        " NETFOLD_PATH=switch forbids the ring; unset it to fall back"
    )
