"""A period on the switch, from the ballots that chose a lease to the halt that ends it.

While a session is live, the members exchange nothing but packets with the switch. Any of them may
halt it, at any packet and for any reason. Every other member then halts too, even one whose caller
is busy elsewhere, and says how far it got. The member that got furthest replays its results to the
others. That settles the session: all members hold the same sums, and untouched inputs after them.
A selective run that is cut short cannot be replayed (run.h), so the members disregard all of it.
"""

from enum import Enum, auto

from netfold.collective import native
from netfold.collective.codec.operand import WholeOperand
from netfold.collective.protocol.messages import Halt, Mailbox, Replay
from netfold.collective.protocol.stream import Stream, StreamState
from netfold.collective.protocol.waiting import Waiting
from netfold.errors import CollectiveError

SILENT = "the switch stopped answering"
UNREACHABLE = "the switch cannot be reached"
REFUSED = "the switch refused the lease"
DAMAGED = "a sum failed its check"
SUM_LOST = "the switch lost a sum"
BUSY = "another group holds the borrowed region"
_FAULTS: dict[int, str] = {
    StreamState.MET_NONFINITE: "",
    StreamState.DAMAGED: DAMAGED,
    StreamState.SILENT: SILENT,
    StreamState.UNREACHABLE: UNREACHABLE,
    StreamState.REFUSED: REFUSED,
    StreamState.TURNED_AWAY: BUSY,
}


class Phase(Enum):
    LIVE = auto()
    HALTED = auto()
    SETTLED = auto()


class Session:
    """Runs collectives on one stream until some member halts, and then brings them all level.

    `advance` raises CollectiveError if a peer's account of how far it got cannot be true.
    """

    def __init__(self, mailbox: Mailbox, stream: Stream) -> None:
        self.stream = stream
        self.phase = Phase.LIVE
        self.faults: dict[int, str] = {}  # by each member's leader, once settled
        self.met_nonfinite = False  # whether that is what stopped this member
        self._mailbox, self._leaders = mailbox, mailbox.layout.leaders
        self._runs = 0  # a run is an all-reduce's part on the switch, or a segment of shards
        self._stream_runs = stream.status.runs  # as of the current run; it counts every session's
        self._halts: list[Halt] | None = None
        self.unfinished = range(0)  # the blocks of the current run that have no sum yet
        stream.restart(StreamState.IDLE, stream.status.frontier)

    @property
    def live(self) -> bool:
        return self.phase is Phase.LIVE

    @property
    def is_ready(self) -> bool:
        """Whether it is live, and its stream has the sums of all that it has sent."""
        return self.phase is Phase.LIVE and self.stream.status.state == StreamState.IDLE

    @property
    def settled(self) -> bool:
        return self.phase is Phase.SETTLED

    @property
    def over(self) -> bool:
        """Whether it is settled, and this rank has begun every run that any rank began."""
        begun = self.settled and self._runs >= max(halt.runs for halt in self._halts or [])
        return begun and not self.stream_is_ahead

    @property
    def stream_is_ahead(self) -> bool:
        """Whether the stream is in a run that the session has yet to begin."""
        return bool(self.stream.status.runs > self._stream_runs)

    def begin(self, feed: native.Feed, blocks: range, salt: int, now_s: float) -> None:
        """Starts the next run, or takes note of it if the stream is already ahead."""
        self._runs += 1
        self.unfinished = blocks
        if self.live and not self.stream_is_ahead:
            self.stream.begin(feed, blocks, salt, now_s)
        if self.stream_is_ahead:  # by itself, or just now
            self._stream_runs += 1
            self._note_progress()

    def await_run(self) -> Waiting[None]:
        while self.unfinished and not self.settled:
            yield

    def await_steady(self) -> Waiting[None]:
        """Waits while the members are coming level."""
        while self.phase is Phase.HALTED:
            yield

    def count_finished_run(self) -> None:
        """Takes note of a run that began and ended while the stream was ahead."""
        self._runs += 1
        self._stream_runs += 1

    def chain(self, operand: WholeOperand, salt: int) -> None:
        """Offers to chain the next collective to the current run."""
        if self.live and not self.stream_is_ahead:
            self.stream.chain(operand, salt)

    def halt(self, fault: str = "") -> None:
        if self.live:
            self._note_progress()
            self.phase = Phase.HALTED
            status = self.stream.status
            self.met_nonfinite = status.state == StreamState.MET_NONFINITE
            halt = Halt(self._runs, status.frontier, fault, bool(status.provisional))
            self._mailbox.broadcast(self._leaders, halt)

    def advance(self, now_s: float) -> None:
        if self.live:
            self._note_progress()
            if self.stream.state in _FAULTS:
                self.halt(_FAULTS[self.stream.state])
            elif self._mailbox.holds(Halt):
                self.halt()
        if self.phase is Phase.HALTED:
            self._settle(now_s)

    def _note_progress(self) -> None:
        if self.unfinished:
            end = self.unfinished.stop
            self.unfinished = range(
                end if self.stream_is_ahead else self.stream.status.next_block, end
            )

    def _settle(self, now_s: float) -> None:
        self._halts = self._halts or self._mailbox.take_round(Halt, self._leaders)
        if not self._halts:
            return
        frontiers = [halt.frontier for halt in self._halts]
        furthest = max(frontiers)
        furthest_rank = self._leaders[frontiers.index(furthest)]
        if furthest - min(frontiers) > self.stream.offer.window:
            raise CollectiveError(f"rank {furthest_rank} claims sums that some rank has not sent")
        needs_replay = not self._halts[frontiers.index(furthest)].provisional
        if needs_replay and not self._come_level(frontiers, now_s):
            return
        self.faults = dict(zip(self._leaders, (halt.fault for halt in self._halts), strict=True))
        self.phase = Phase.SETTLED
        # No rank has sent anything this far ahead, so the lease can be used again from there.
        doubts_switch = self.faults[self._mailbox.rank] not in ("", DAMAGED)
        resume_at = furthest + self.stream.offer.window
        self.stream.restart(StreamState.PROBING if doubts_switch else StreamState.IDLE, resume_at)

    def _come_level(self, frontiers: list[int], now_s: float) -> bool:
        """Returns False while this member awaits its replay."""
        furthest = max(frontiers)
        furthest_rank = self._leaders[frontiers.index(furthest)]
        if furthest_rank == self._mailbox.rank:
            for peer, frontier in zip(self._leaders, frontiers, strict=True):
                if frontier < furthest:
                    self._mailbox.send(peer, self._replay(range(frontier, furthest)))
        elif self.stream.status.frontier < furthest:
            if not (replay := self._mailbox.take(Replay, furthest_rank)):
                return False
            self._apply_replay(replay, furthest, now_s)
            if self.stream.status.frontier != furthest:
                raise CollectiveError(
                    f"the sums that rank {furthest_rank} passed on fail their check"
                )
        return True

    def _replay(self, seqs: range) -> Replay:
        packets = [self.stream.copy_result(seq) for seq in seqs]
        return Replay([len(packet) for packet in packets], payload=b"".join(packets))

    def _apply_replay(self, replay: Replay, furthest: int, now_s: float) -> None:
        offset = 0
        for size in replay.sizes:
            self.stream.apply_replay(replay.payload[offset : offset + size], furthest, now_s)
            offset += size
        self._note_progress()
