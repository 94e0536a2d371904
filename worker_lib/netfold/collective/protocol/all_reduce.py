"""Takes an all-reduce's blocks through the switch, round the ring, or along both at once.

When both paths are used, they share out the work as they go. The ring takes a segment from the
front of what is left, and the switch starts on all the rest. If the switch is still far from the
end when the segment is done, the members halt, and divide what is left anew. So the ring never
waits long for a switch that is slower than expected.
"""

import math

from netfold.collective.codec.operand import Form, WholeOperand
from netfold.collective.codec.rows import Rows
from netfold.collective.protocol.config import GroupConfig
from netfold.collective.protocol.host import Host
from netfold.collective.protocol.paths import PathSelector, Vote
from netfold.collective.protocol.ring import MismatchError, Segment
from netfold.collective.protocol.session import Session
from netfold.collective.protocol.stream import Stream
from netfold.collective.protocol.waiting import Waiting

_SEGMENT_SLACK = 1.1  # A segment that is a little too long costs less than a vote on another.


class AllReducer:
    """Sums one whole tensor at a time with the other members, from its first block to its last."""

    def __init__(self, paths: PathSelector, host: Host, config: GroupConfig) -> None:
        self._paths, self._host, self._config = paths, host, config
        layout = config.layout
        row_of_rank = [layout.row_of(rank) for rank in layout.ranks]
        self._rows = Rows(config.numbers, row_of_rank, layout.row_of(paths.mailbox.rank))

    def reduce(self, operand: WholeOperand) -> Waiting[None]:
        paths = self._paths
        if not paths.is_ahead:  # or else its run began earlier
            self._fill_rows(operand)
        left = operand.blocks
        while left:
            if paths.session:
                left = yield from self._on_switch(paths.session, operand, left)
            else:
                left = yield from self._on_ring(operand, left)
        if operand.form is Form.ROWS:
            self._rows.sum_into(operand)

    def _fill_rows(self, operand: WholeOperand) -> None:
        if operand.form is Form.ROWS:
            self._rows.fill(operand, self._host.rows(operand))

    # The switch

    def _on_switch(self, session: Session, operand: WholeOperand, blocks: range) -> Waiting[range]:
        """Returns the blocks that are left for the ring."""
        if not _fits(session.stream, operand, blocks):
            self._paths.halt()
        yield from session.await_steady()
        # A member that began this run before the halt may be waiting for its ring share.
        if not session.over and operand.suits_a_switch:
            return (
                yield from self._run(session, operand, blocks, self._ring_part(operand, blocks))
            )
        yield from self._paths.leave_session()
        return blocks

    def _run(
        self,
        session: Session,
        operand: WholeOperand,
        blocks: range,
        ring_part: range,
        vote: Vote | None = None,
    ) -> Waiting[range]:
        """Returns the blocks that neither path has summed. `vote` is one held on `ring_part`."""
        paths, run = self._paths, blocks[len(ring_part) :]
        if operand.form is Form.ROWS:
            feed = self._rows.feed
        else:
            feed = self._host.open_feed(operand.feed, run, session.stream.offer.window)
        session.begin(feed, run, operand.salt + paths.number, paths.now_s)
        if ring_part:
            try:
                vote = vote or (yield from paths.vote(operand, blocks, Segment(ring_part)))
            except MismatchError:
                yield from paths.leave_session()
                raise
            yield from self._sum_segment(operand, ring_part, vote)
            if self._ring_part(operand, session.unfinished):
                paths.halt()
        yield from session.await_run()
        self._host.close_feed()
        summed = range(run.start, session.unfinished.start)
        paths.counts["switch_bytes"] += operand.summed_bytes(summed)
        if session.unfinished:
            yield from paths.leave_session()
        return session.unfinished

    def _ring_part(self, operand: WholeOperand, blocks: range) -> range:
        """Returns the segment that the ring should sum beside the switch. It may be empty."""
        split = self._paths.split
        size_bytes = len(blocks) * self._config.numbers.block_bytes
        if size_bytes < split.min_bytes or operand.form is Form.ROWS or len(blocks) < 2:
            return range(0)
        share = min(len(blocks) - 1, math.ceil(split.ring_share * len(blocks)))
        segments = math.ceil(share / self._config.segment_blocks)
        return blocks[: share and share // segments]

    def chain(self, current: WholeOperand, following: WholeOperand) -> None:
        """Offers to start the next all-reduce's run as soon as the current one has been sent."""
        session = self._paths.session
        if (
            session
            and session.unfinished
            and not (self._paths.split.ring_share or self._config.layout.shares_memory)
            and following.form is Form.LANES
            and following.in_place
            and not current.conflicts_with(following)
            and _fits(session.stream, following, following.blocks)
        ):
            session.chain(following, following.salt + self._paths.number + 1)

    def run_ahead(self, operand: WholeOperand, number: int, now_s: float) -> bool:
        """Begins a small tensor's run before `reduce` is called for it, if the switch is ready."""
        session, blocks = self._paths.session, operand.blocks
        if not (session and session.is_ready and session.stream.has_room_for(blocks)):
            return False
        self._paths.begin(number)
        self._fill_rows(operand)
        session.stream.begin(self._rows.feed, blocks, operand.salt + number, now_s)
        return True

    def catch_up(self, operand: WholeOperand) -> bool:
        """Ends the collective in place of `reduce`, if the run that went ahead has all its sums."""
        session = self._paths.session
        if not (session and session.is_ready):
            return False
        session.count_finished_run()
        self._paths.counts["switch_bytes"] += operand.size_bytes
        self._rows.sum_into(operand)
        return True

    # The ring

    def _on_ring(self, operand: WholeOperand, blocks: range) -> Waiting[range]:
        """Sums segments until none is left or a session starts, and returns the other blocks."""
        paths = self._paths
        stream = yield from paths.await_lease(operand, blocks)
        while True:
            part = self._ring_part(operand, blocks) or blocks[: self._config.segment_blocks]
            if operand.form is Form.ROWS:
                segment = Segment(rows=self._rows, row_bytes=operand.size_bytes)
            else:
                segment = Segment(part)
            vote = yield from paths.vote(operand, blocks, segment, stream)
            if operand.suits_a_switch and not vote.needs_ring:
                if vote.stream:
                    session = paths.start_session(vote.stream)
                    longest = _SEGMENT_SLACK * len(self._ring_part(operand, blocks))
                    if len(part) <= min(longest, len(blocks) - 1):
                        return (yield from self._run(session, operand, blocks, part, vote))
                if vote.stream or self._config.switch_only:
                    # The vote has filled in the other members' rows, which the switch would add to.
                    self._fill_rows(operand)
                    return operand.blocks if operand.form is Form.ROWS else blocks
                paths.note_fallback(vote)

            if operand.form is Form.ROWS:
                paths.counts["ring_bytes"] += operand.size_bytes
                return range(0)
            yield from self._sum_segment(operand, part, vote)
            if not (blocks := blocks[len(part) :]):
                return blocks
            stream = paths.lease_to_propose(operand, blocks)

    def _sum_segment(self, operand: WholeOperand, part: range, vote: Vote) -> Waiting[None]:
        yield from self._paths.sum_on_ring(vote)
        self._paths.counts["ring_bytes"] += operand.summed_bytes(part)


def _fits(stream: Stream, operand: WholeOperand, blocks: range) -> bool:
    return operand.suits_a_switch and bool(blocks) and stream.has_room_for(blocks)
