"""The heartbeat and its reply, defined once for the worker and the controller.

These are plain dataclasses, since a training process loads no pydantic. The controller has pydantic
validate them, against the bounds in each field's metadata. The names of the fields are the JSON
keys of `PUT /v1/groups/{id}`, and so are public. Each end ignores a key that it does not know,
which lets a worker and a controller of different releases work together.
"""

from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from ipaddress import IPv4Address
from typing import Any, ClassVar, Self

from netfold.collective.wire import CELL_BYTES, MAX_CELLS

MAX_JOB_CHARACTERS = 200
MAX_MEMBERS = 4096
# The `step_bytes` of a step that slots would not speed up, since 0 means that none is measured.
NO_GAIN_STEP_BYTES = 1
_COUNT = {"ge": 0, "lt": 2**63}
_MEASURE = {"ge": 0, "le": 1e18}


@dataclass(frozen=True)
class _Message:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"allow_inf_nan": False}

    @classmethod
    def from_fields(cls, values: Mapping[str, Any]) -> Self:
        """Takes the fields from `values`, and raises KeyError if one with no default is missing."""
        wanted = (f.name for f in fields(cls) if f.name in values or f.default is MISSING)
        return cls(**{name: values[name] for name in wanted})


@dataclass(frozen=True)
class RankAddress(_Message):
    """Where a member receives the switch's packets: a rank, or the leader of a host's ranks."""

    host: IPv4Address
    port: int = field(metadata={"gt": 0, "lt": 2**16})
    node: str = field(default="", metadata={"max_length": 255})  # the machine's name
    ranks: int = field(default=1, metadata={"ge": 1, "le": 4096})  # that the member sums first


@dataclass(frozen=True)
class Needs(_Message):
    """What a job tells the memory policy about itself."""

    weight: float = field(default=1.0, metadata={"ge": 1e-6, "le": 1e6})
    deadline_at: float | None = None  # seconds since the epoch
    total_steps: int | None = field(default=None, metadata=_COUNT)
    min_slots: int = field(default=0, metadata=_COUNT)
    max_slots: int | None = field(default=None, metadata=_COUNT)


@dataclass(frozen=True)
class Progress(_Message):
    """What rank 0 has measured of its group's training."""

    steps: int = field(default=0, metadata=_COUNT)
    into_step_s: float = field(default=0.0, metadata=_MEASURE)  # since the last step ended
    idle_s: float = field(default=0.0, metadata=_MEASURE)
    step_bytes: float = field(default=0.0, metadata=_MEASURE)
    compute_s: float = field(default=0.0, metadata=_MEASURE)
    rate_bps: float = field(default=0.0, metadata=_MEASURE)  # while an all-reduce was under way
    switch_bytes: int = field(default=0, metadata=_COUNT)
    ring_bytes: int = field(default=0, metadata=_COUNT)
    fallbacks: int = field(default=0, metadata=_COUNT)
    # Of step_bytes, the part that is a reduce-scatter beside an all-gather.
    paired_share: float = field(default=0.0, metadata={"ge": 0, "le": 1})
    round_trip_s: float | None = field(default=None, metadata={"gt": 0, "le": 1e6})
    overlap_s: float = field(default=0.0, metadata=_MEASURE)  # of compute, beside an all-reduce
    tail_share: float = field(default=1.0, metadata={"ge": 0, "le": 1})  # of step_bytes, after that
    turned_away: int = field(default=0, metadata=_COUNT)  # times that a borrowed region was busy


@dataclass(frozen=True)
class Registration(_Message):
    """What is fixed for the life of a group."""

    job: str = field(metadata={"min_length": 1, "max_length": MAX_JOB_CHARACTERS})
    members: tuple[RankAddress, ...] = field(
        metadata={"min_length": 2, "max_length": MAX_MEMBERS, "fail_fast": True}
    )
    block_bytes: int = field(
        metadata={"gt": 0, "le": CELL_BYTES * MAX_CELLS, "multiple_of": CELL_BYTES}
    )
    needs: Needs = Needs()
    can_borrow: bool = False  # whether it takes the ring when a switch says that it is busy

    @property
    def ranks(self) -> int:
        return sum(member.ranks for member in self.members)


@dataclass(frozen=True)
class Heartbeat(Registration):
    """Registers a group, keeps its lease alive, and asks for news of it.

    Every heartbeat repeats the registration, so a controller that lost its store needs no more.
    """

    progress: Progress = Progress()
    holding: int = field(default=0, metadata=_COUNT)  # the lease that the ranks may be using
    spent: int = field(default=0, metadata=_COUNT)  # a lease that they cannot use again
    news: str = field(default="", metadata={"max_length": 64})  # the tag of the last reply
    wait_s: float = field(default=0.0, metadata={"ge": 0, "le": 2})  # for a reply with another tag

    @property
    def registration(self) -> Registration:
        return Registration.from_fields(vars(self))

    def to_json(self) -> dict[str, Any]:
        members = [vars(member) | {"host": str(member.host)} for member in self.members]
        return asdict(replace(self, members=())) | {"members": members}


@dataclass(frozen=True)
class SwitchEndpoint(_Message):
    """Where one member sends its packets, and the secret that it puts in them."""

    host: str
    port: int
    secret: int


@dataclass(frozen=True)
class Grant(_Message):
    """What a group needs to know of its lease."""

    id: int
    window: int  # in packets
    span: int  # the number of slots that a block takes
    members: list[SwitchEndpoint]  # in the order of the registration
    ring_share: float  # of each collective, which goes round the ring beside the switch
    ring_bps: float  # Workers of the first release pace the ring to this, unless it is 0.
    # An earlier controller leaves the rest unsaid.
    selective: bool = False  # whether the switches can send a sum to only some members
    short_asks: bool = False  # whether a member may ask for such a sum with a header alone
    borrowed: bool = False  # whether the region is another group's
    # What the model expects. A group that is told these goes on to measure and balance its paths.
    switch_bps: float = 0
    ring_alone_bps: float = 0
    round_trip_s: float = 0


@dataclass(frozen=True)
class HeartbeatReply(_Message):
    """The lease that a group should be using now, or the reason why it has none."""

    lease: Grant | None
    reason: str
    coming: bool  # there is no lease now, but one is on its way
    ring_order: list[int]
    news: str  # a tag that changes whenever anything that matters to the group does

    @classmethod
    def from_json(cls, reply: Mapping[str, Any]) -> Self:
        if lease := reply["lease"]:
            members = [SwitchEndpoint.from_fields(member) for member in lease["members"]]
            lease = Grant.from_fields({**lease, "members": members})
        return cls.from_fields({**reply, "lease": lease})
