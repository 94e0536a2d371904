"""A rank's part in the ring: ring.h, as a Python object.

Before each segment, every member's ballot reaches every other, so all decide alike. It holds:

    salt         Names the collective, and how much of it is left.
    divided      Whether the member's own ranks have called different collectives.
    lease        The lease that the member could use in place of the ring, or 0.
    nonfinite    Whether its first block holds a NaN or an infinity, which a switch cannot sum, or
                 its last session met one.
    partner      Names the collective that could cross the switch beside this one, or is 0.
    order        How many new orders of the ring it has had from rank 0.
    ring_share, min_split_bytes   The split to use from now on. Only member 0's counts.
"""

import ctypes
from array import array
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self

from netfold.collective import native
from netfold.collective.codec.operand import Operand
from netfold.collective.codec.rows import Rows
from netfold.collective.codec.shards import ShardedOperand
from netfold.collective.native import library
from netfold.collective.protocol.host import Host
from netfold.collective.protocol.layout import Layout
from netfold.collective.protocol.waiting import Waiting
from netfold.errors import CollectiveError

SEGMENT_BYTES = 8 * 2**20  # between segments the members can go back to the switch
CHUNK_BYTES = 160 * 2**10  # a third of a host's chunk, at most


class MismatchError(CollectiveError):
    """The ranks called different collectives. All of them see it, so the group stays usable."""


class RingState(IntEnum):
    """Mirrors `enum ring_state` in ring.h."""

    IDLE = 0
    IN_ROUND = 1
    SUMMING = 2
    LOST_PREVIOUS = 3
    LOST_NEXT = 4
    GARBLED = 5


class Segment(NamedTuple):
    """What travels beside the ballots: the exponents of `blocks`, or a small tensor's `rows`."""

    blocks: range = range(0)  # as `walk` numbers them
    walk: native.Walk = native.Walk()
    owners: Sequence[int] = ()  # the rank of each shard
    rows: Rows | None = None
    row_bytes: int = 0

    @classmethod
    def of(cls, operand: Operand, blocks: range) -> Self:
        """Takes these blocks of the tensor, or of each of its shards."""
        if not isinstance(operand, ShardedOperand):
            return cls(blocks)
        walk = native.Walk(blocks.start, 0, len(blocks), native.WalkKind.BY_SHARD)
        return cls(range(len(blocks) * len(operand.owners)), walk, operand.owners)


class RingPlace:
    """A member's place on a ring that visits the members of `layout` in this order."""

    def __init__(
        self, rank: int, layout: Layout, order: Sequence[int], host: Host, chunk_blocks: int
    ) -> None:
        self.leaders = [layout.leaders[member] for member in order]
        self.position = self.leaders.index(rank)
        self.previous = self.leaders[self.position - 1]
        self.next = self.leaders[(self.position + 1) % len(order)]
        self.host = host
        self.ballots = (native.Ballot * len(order))()
        self._hosts = [layout.hosts[member] for member in order]
        self._shard_spans = (ctypes.c_uint32 * (2 * len(order)))()
        self._row_spans = array("I")
        for member in order:
            self._row_spans.extend((layout.first_rows[member], len(layout.hosts[member])))
        self.segment = native.Segment(
            host=host.handle,
            position=self.position,
            members=len(order),
            chunk_blocks=chunk_blocks,
            row_spans=self._row_spans.buffer_info()[0],
            shard_spans=ctypes.addressof(self._shard_spans),
        )

    def aim_at(self, segment: Segment) -> None:
        own = self.segment
        own.walk, own.first, own.count = segment.walk, segment.blocks.start, len(segment.blocks)
        own.rows, own.row_bytes = segment.rows and segment.rows.address, segment.row_bytes
        shard_of = {owner: shard for shard, owner in enumerate(segment.owners)}
        for position, ranks in enumerate(self._hosts if shard_of else ()):
            owned = [shard_of[rank] for rank in ranks if rank in shard_of]
            self._shard_spans[2 * position : 2 * position + 2] = [min(owned, default=0), len(owned)]


class Ring:
    """Owns one C ring. The transport moves its bytes while `active` is a place.

    Its steps raise CollectiveError if the previous member sends what does not fit.
    """

    def __init__(self) -> None:
        self.handle = native.allocate(self, "ring")
        self.status = library.ring_status(self.handle).contents
        self.active: RingPlace | None = None

    @property
    def lost_peer(self) -> int | None:
        """The neighbour whose connection has broken, if any. The current step then never ends."""
        if self.active and self.status.state == RingState.LOST_PREVIOUS:
            return self.active.previous
        if self.active and self.status.state == RingState.LOST_NEXT:
            return self.active.next
        return None

    def vote(
        self, place: RingPlace, ballot: native.Ballot, segment: Segment
    ) -> Waiting[dict[int, native.Ballot]]:
        """Returns every ballot, by its member's leader, or raises MismatchError.

        On the way, it agrees the segment's exponents, or fills in the other members' rows.
        """
        place.aim_at(segment)
        place.ballots[place.position] = ballot
        library.ring_begin_round(self.handle, place.segment, place.ballots)
        yield from self._finish(place)
        if not self.status.agreed:
            raise MismatchError("the ranks disagree on how much of a collective is done")
        return dict(zip(place.leaders, place.ballots, strict=True))

    def sum(self, place: RingPlace) -> Waiting[None]:
        """Sums the blocks of the last vote."""
        library.ring_begin_sum(self.handle)
        yield from self._finish(place)

    def _finish(self, place: RingPlace) -> Waiting[None]:
        self.active = place
        while self.status.state != RingState.IDLE:
            if self.status.state == RingState.GARBLED:
                raise CollectiveError(f"rank {place.previous} sent a chunk that fits no block")
            yield
        self.active = None
