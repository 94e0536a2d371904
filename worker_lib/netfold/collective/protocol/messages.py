"""What ranks say to each other over their control connections, and the mailbox for it."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import TypeVar, cast

from netfold.collective.protocol.layout import Layout

_MAX_SLOTS = 2**16  # a packet's slot field has 16 bits


@dataclass
class Message:
    """Its fields travel as JSON, and its payload as raw bytes."""

    payload: bytes = field(default=b"", kw_only=True)

    def is_valid(self, layout: Layout) -> bool:
        """Checks more than the fields' types, since some of them reach C, which trusts them."""
        return True


@dataclass
class Call(Message):
    """Tells all what the sender has called, once the ranks have found that they disagree."""

    signature: str


@dataclass
class RingOrder(Message):
    """Rank 0 gives the members the next order of their ring."""

    members: list[int]

    def is_valid(self, layout: Layout) -> bool:
        return sorted(self.members) == list(range(len(layout.hosts)))


@dataclass
class LeaseOffer(Message):
    """Rank 0 names the lease to use from now on. Lease 0 means none, and `reason` says why."""

    lease: int = 0
    reason: str = ""
    coming: bool = False  # there is no lease now, but one is on its way
    host: str = ""
    port: int = 0
    secret: int = 0
    window: int = 0
    span: int = 1
    selective: bool = False  # whether the switch can send a sum to only some members
    short_asks: bool = False  # whether a member may ask for such a sum with a header alone
    borrowed: bool = False  # whether the region is another group's, and so may be busy

    def is_valid(self, layout: Layout) -> bool:
        fits = 0 < 2 * self.window * self.span <= _MAX_SLOTS and self.port < 2**16
        return not self.lease or (fits and "\0" not in self.host and self.host.isascii())


@dataclass
class Route(Message):
    """Tells rank 0 the address from which the sender reaches the switch, and that route's MTU."""

    host: str
    port: int
    mtu: int  # 0 if there is no route

    def is_valid(self, layout: Layout) -> bool:
        try:
            IPv4Address(self.host)
        except ValueError:
            return False
        return 0 < self.port < 2**16


@dataclass
class Halt(Message):
    """Tells the members that the sender has left the session, and how far it got."""

    runs: int
    frontier: int
    fault: str  # empty when nothing went wrong
    provisional: bool = False  # the frontier lies inside a selective run

    def is_valid(self, layout: Layout) -> bool:
        return self.frontier < 2**32


@dataclass
class Replay(Message):
    """The rank that got furthest sends the results that the receiver lacks, as packets."""

    sizes: list[int]


@dataclass
class Ping(Message):
    """A rank that has waited long asks whether a peer is alive, and holds this result."""

    lease: int
    seq: int


@dataclass
class Pong(Message):
    """Answers a Ping."""

    submitted: int  # collectives that the sender's caller has started
    lease: int  # with `seq`, the result asked for if the sender holds it, and otherwise 0
    seq: int


@dataclass
class Leave(Message):
    """Tells all that the sender takes part in no collective from number `finished` on."""

    finished: int
    reason: str


@dataclass
class LeaveAck(Message):
    """Tells a leaving rank that the sender needs nothing more from it."""


KINDS = (Call, RingOrder, LeaseOffer, Halt, Replay, Ping, Pong, Leave, LeaveAck, Route)
_Kind = TypeVar("_Kind", bound=Message)


class Mailbox:
    """Messages wait here, in order, by kind and sender, until the protocol is ready for them."""

    def __init__(self, rank: int, layout: Layout) -> None:
        self.rank, self.layout = rank, layout
        self.peers = [peer for peer in layout.ranks if peer != rank]
        self.outgoing: deque[tuple[int, Message]] = deque()
        self._waiting: dict[type, dict[int, deque[Message]]] = {}

    @property
    def has_mail(self) -> bool:
        return bool(self._waiting)

    def send(self, peer: int, message: Message) -> None:
        if peer == self.rank:
            self.deliver(peer, message)
        else:
            self.outgoing.append((peer, message))

    def broadcast(self, ranks: Iterable[int], message: Message) -> None:
        for rank in ranks:
            self.send(rank, message)

    def deliver(self, sender: int, message: Message) -> None:
        self._waiting.setdefault(type(message), {}).setdefault(sender, deque()).append(message)

    def holds(self, kind: type[Message]) -> bool:
        return kind in self._waiting

    def take(self, kind: type[_Kind], sender: int) -> _Kind | None:
        queues = self._waiting.get(kind, {})
        if sender not in queues:
            return None
        message = queues[sender].popleft()
        if not queues[sender]:
            del queues[sender]
        if not queues:
            del self._waiting[kind]
        return cast(_Kind, message)

    def take_any(self, kind: type[_Kind]) -> list[tuple[int, _Kind]]:
        queues = self._waiting.pop(kind, {})
        return [(sender, cast(_Kind, m)) for sender, queue in queues.items() for m in queue]

    def take_round(self, kind: type[_Kind], senders: Sequence[int]) -> list[_Kind] | None:
        """Takes one message from each of these ranks, or None if some have yet to come."""
        if not all(sender in self._waiting.get(kind, ()) for sender in senders):
            return None
        return [cast(_Kind, self.take(kind, sender)) for sender in senders]
