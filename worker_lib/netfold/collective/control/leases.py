"""Turns the controller's replies into offers to the members. It runs on rank 0, free of I/O."""

from dataclasses import replace

from netfold.collective.control.messages import HeartbeatReply
from netfold.collective.protocol import stream
from netfold.collective.protocol.balance import PathAdvice
from netfold.collective.protocol.messages import LeaseOffer
from netfold.collective.protocol.paths import PathSelector
from netfold.collective.protocol.session import REFUSED


class LeaseDistributor:
    """Offers each new lease to the members, and says which leases they hold and have used up.

    Only `holding` and `spent` may be read from a thread other than the progress thread.
    """

    def __init__(
        self, paths: PathSelector, follows_topology: bool = True, may_use_ring: bool = True
    ) -> None:
        self._paths, self._follows_topology = paths, follows_topology
        self._may_use_ring = may_use_ring
        self._leaders = paths.mailbox.layout.leaders
        self._offer = LeaseOffer(coming=True)  # the last that rank 0 sent to itself
        self._newest_lease = 0

    def apply_reply(self, reply: HeartbeatReply) -> None:
        if self._follows_topology and reply.ring_order:
            self._paths.reorder_ring(reply.ring_order)
        if not (grant := reply.lease):
            self._withdraw(reply.reason, reply.coming)
            return
        if self._may_use_ring:
            advice = PathAdvice(
                grant.ring_share, grant.switch_bps, grant.ring_alone_bps, grant.round_trip_s
            )
            self._paths.balancer.advise(grant.id, advice)
        if grant.id == self._newest_lease:  # a lease that was given up is never begun again
            return
        self._newest_lease = grant.id
        offer = LeaseOffer(
            grant.id,
            window=grant.window,
            span=grant.span,
            selective=grant.selective,
            short_asks=grant.short_asks,
            borrowed=grant.borrowed,
        )
        for rank, endpoint in zip(self._leaders, grant.members, strict=True):
            self._send(rank, replace(offer, **vars(endpoint)))

    def apply_outage(self, reason: str) -> None:
        """The controller did not answer. A lease outlives its controller, so any is kept."""
        if not self._offer.lease:
            self._withdraw(reason, coming=False)

    def _withdraw(self, reason: str, coming: bool) -> None:
        if (self._offer.lease, self._offer.reason, self._offer.coming) != (0, reason, coming):
            for rank in self._leaders:
                self._send(rank, LeaseOffer(reason=reason, coming=coming))

    def _send(self, rank: int, offer: LeaseOffer) -> None:
        self._paths.mailbox.send(rank, offer)
        if rank == 0:
            self._offer = offer

    @property
    def has_handed_over(self) -> bool:
        """Whether the ranks have left any old lease, and have said how they reach the switch."""
        has_routes = len(self._paths.lease.routes) == len(self._leaders)
        return self.holding == self._offer.lease and (has_routes or not self._offer.lease)

    @property
    def holding(self) -> int:
        """The lease under which the ranks may still be sending packets, or 0."""
        session = self._paths.session
        return session.stream.offer.lease if session and not session.settled else self._offer.lease

    @property
    def spent(self) -> int:
        """The newest lease, if it was withdrawn or refused, or is short of sequence numbers."""
        lease = self._paths.lease
        if not self._offer.lease:
            return self._newest_lease
        if not (current := lease.stream):
            return 0
        exhausted = current.status.frontier > stream.SEQ_LIMIT // 2
        return self._newest_lease if exhausted or lease.why_not_ready() == REFUSED else 0
