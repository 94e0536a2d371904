"""Takes the shards of a reduce-scatter, an all-gather, a reduce or a broadcast along a path.

On the ring, a member sends and receives (n - 1) / n of the tensor. Through a switch, a
reduce-scatter sends that much and receives 1 / n, and an all-gather does the reverse. So alone,
neither gains from a switch. But when one is queued behind the other, they are *partners*, and cross
the switch together in the time of one tensor.
"""

import ctypes

from netfold.collective import native
from netfold.collective.codec.shards import ShardedOperand
from netfold.collective.native import WalkKind
from netfold.collective.protocol.config import GroupConfig
from netfold.collective.protocol.host import Host
from netfold.collective.protocol.paths import PathSelector
from netfold.collective.protocol.ring import Segment
from netfold.collective.protocol.session import Session
from netfold.collective.protocol.stream import Stream
from netfold.collective.protocol.waiting import Waiting

# The first segments are short, so that a partner that is called a moment later has not missed much.
_GROWTH = 4
_FIRST_SEGMENT_PARTS = 16


class ShardMover:
    """Moves one sharded operand at a time with the other members, a segment of it at a time."""

    def __init__(self, paths: PathSelector, host: Host, config: GroupConfig) -> None:
        self._paths, self._host, self._config = paths, host, config

    def move(self, operand: ShardedOperand) -> Waiting[None]:
        paths, max_depth = self._paths, self._max_depth(operand)
        session = paths.session
        # Only a vote can find a partner, but a rooted collective has none to look for.
        if session and operand.is_rooted and self._prefers(session.stream, operand):
            yield from self._on_switch(session, operand, None, max_depth)
        depth = max_depth if operand.is_rooted else max(1, max_depth // _FIRST_SEGMENT_PARTS)
        while operand.left:
            yield from self._vote_and_move(operand, min(depth, len(operand.left)))
            depth = min(max_depth, _GROWTH * depth)

    def _max_depth(self, operand: ShardedOperand) -> int:
        return max(1, self._config.segment_blocks // len(operand.owners))

    def _vote_and_move(self, operand: ShardedOperand, depth: int) -> Waiting[None]:
        paths, blocks = self._paths, operand.left[:depth]
        yield from paths.leave_session()
        stream = yield from paths.await_lease(operand, _all_shards(operand, depth))
        offered = self._host.common_partner()
        partner_salt = offered.salt + len(offered.left) if offered else 0
        segment = Segment.of(operand, blocks)
        vote = yield from paths.vote(operand, operand.left, segment, stream, partner_salt)
        partner = offered if vote.is_paired else None

        if operand.suits_a_switch and not vote.needs_ring:
            if vote.stream and self._prefers(vote.stream, operand, partner):
                session = paths.start_session(vote.stream)
                yield from self._on_switch(session, operand, partner, depth)
                return
            if vote.stream:
                paths.path_log.note_shards_on_ring(vote.stream.offer.selective)
            elif self._config.switch_only:
                return
            else:
                paths.note_fallback(vote)
        yield from paths.sum_on_ring(vote)
        paths.counts["ring_bytes"] += operand.take(depth)
        if partner:  # the policy is told what a lease would have gained
            _count_as_paired(operand, partner, min(depth, len(partner.left)))

    def _prefers(
        self, stream: Stream, operand: ShardedOperand, partner: ShardedOperand | None = None
    ) -> bool:
        """Whether to take the switch. Every member knows the same, and so decides alike."""
        if not (stream.offer.selective and operand.suits_a_switch):
            return False
        # A lease that needs the ring beside it is too small to fill a link alone.
        fills_links = stream.offer.short_asks and not self._paths.split.ring_share
        can_gain = fills_links and len(self._config.layout.hosts) > 2
        return self._config.switch_only or (can_gain and (operand.is_rooted or bool(partner)))

    def _on_switch(
        self, session: Session, operand: ShardedOperand, partner: ShardedOperand | None, depth: int
    ) -> Waiting[None]:
        """Makes runs until the operand or its partner is done, or the session halts."""
        moved = [operand, partner] if partner else [operand]
        while left := min(len(each.left) for each in moved):
            if partner:
                depth = self._max_depth(operand)
            if not (yield from self._run(session, operand, partner, min(depth, left))):
                return
            for each in moved:
                self._paths.counts["switch_bytes"] += each.take(min(depth, left))
            if partner:
                _count_as_paired(operand, partner, min(depth, left))
            elif not operand.is_rooted:  # the next vote may find a partner
                return

    def _run(
        self, session: Session, operand: ShardedOperand, partner: ShardedOperand | None, depth: int
    ) -> Waiting[bool]:
        """Returns whether the run was completed. If not, none of it counts."""
        paths = self._paths
        if partner:
            walk = native.Walk(operand.left.start, partner.left.start, depth, WalkKind.PAIRED)
            view = native.View(ctypes.pointer(operand.tensor), ctypes.pointer(partner.tensor), walk)
        else:
            walk = native.Walk(operand.left.start, 0, depth, WalkKind.INTERLEAVED)
            view = native.View(ctypes.pointer(operand.tensor), None, walk)
        blocks = _all_shards(operand, 2 * depth if partner else depth)
        if not session.stream.has_room_for(blocks):
            paths.halt()
        yield from session.await_steady()
        if not session.live:
            return False
        address = ctypes.addressof(view)
        own_feed = native.Feed(native.SHARD_FEED, address, shards=address)
        feed = self._host.open_feed(own_feed, blocks, session.stream.offer.window, walk)
        session.begin(feed, blocks, operand.salt + paths.number, paths.now_s)
        yield from session.await_run()
        self._host.close_feed()
        return not session.unfinished


def _all_shards(operand: ShardedOperand, depth: int) -> range:
    return range(depth * len(operand.owners))


def _count_as_paired(operand: ShardedOperand, partner: ShardedOperand, depth: int) -> None:
    operand.count_as_paired(depth)
    partner.count_as_paired(depth)
