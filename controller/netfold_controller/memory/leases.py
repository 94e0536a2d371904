"""A lease: one group's region on each switch of its tree. It never changes."""

import random
from dataclasses import dataclass

from netfold.collective.control.messages import Registration
from netfold.collective.wire import CELL_BYTES
from netfold_controller.memory.trees import Tree
from netfold_controller.network import Endpoint, Network

_EPOCH_AT = 1_767_225_600  # 2026-01-01
_RANDOM_BITS = 12


@dataclass(frozen=True)
class Member:
    """What a switch needs to know of a rank, or of the switch above or below it."""

    rank: int  # as on the wire, where switches are numbered after the ranks
    secret: int
    port: int  # this switch's port towards the member
    mac: int
    address: int
    udp_port: int


@dataclass(frozen=True)
class Region:
    """A lease's slots on one switch, and the members whose packets that switch sums there."""

    switch: str
    base: int
    members: tuple[Member, ...]
    parent: Member | None  # its `rank` and `secret` are what this switch uses when it sends up


@dataclass(frozen=True)
class Loan:
    """The terms on which a lease borrows another's region, which it may use while that is idle."""

    owner: int  # the id of the owner's lease
    seat: int  # tells the region's borrowers apart. It is from 1, and less than the region's slots


@dataclass(frozen=True)
class Lease:
    """A group's right to some slots. To grow, shrink or move it is to make a new one."""

    id: int
    group: str
    slots: int
    span: int  # the number of slots that a block takes
    cells: int
    regions: tuple[Region, ...]
    loan: Loan | None = None  # A borrower's slots and bases are those of its owner.

    @property
    def owner(self) -> int:
        """The id of the lease that owns the region: this one's, unless it borrows."""
        return self.loan.owner if self.loan else self.id

    @property
    def own_slots(self) -> int:
        """The slots that count against a switch and against a tenant's quota."""
        return 0 if self.loan else self.slots

    @property
    def bases(self) -> dict[str, int]:
        return {region.switch: region.base for region in self.regions}

    def conflicts_with(self, other: "Lease") -> bool:
        """Returns whether they have slots in common, and do not share them in time."""
        return self.owner != other.owner and any(
            own.base < theirs.base + other.slots and theirs.base < own.base + self.slots
            for own in self.regions
            for theirs in other.regions
            if own.switch == theirs.switch
        )

    @property
    def starts(self) -> int:
        """The number of slots at which a block may start."""
        return self.slots - self.span + 1

    @property
    def switches(self) -> list[str]:
        return [region.switch for region in self.regions]


def next_lease_id(last: int, now_at: float, rng: random.Random) -> int:
    """Slots remember a lease's id, so an id is never used twice, even after the store is lost.

    An id is the time in milliseconds, then random bits in case the clock was set back. It fits a
    JSON number until the year 2095.
    """
    by_clock = round((now_at - _EPOCH_AT) * 1000) << _RANDOM_BITS
    return max(last + 1, by_clock | rng.getrandbits(_RANDOM_BITS))


def make_regions(
    group: Registration, tree: Tree, bases: dict[str, int], network: Network, rng: random.Random
) -> tuple[Region, ...]:
    numbers = {name: len(group.members) + index for index, name in enumerate(tree.children)}
    parents: dict[str, Member] = {}

    def switch_as_seen(name: str, seen_from: str, rank: int, secret: int) -> Member:
        switch, port = network.switches[name], network.port_towards(seen_from, name)
        return Member(rank, secret, port, switch.mac_number, int(switch.address), switch.udp_port)

    def member(switch: str, child: int | str) -> Member:
        secret = rng.getrandbits(64)
        if isinstance(child, str):
            parents[child] = switch_as_seen(switch, child, numbers[child], secret)
            return switch_as_seen(child, switch, numbers[child], secret)
        rank, host = group.members[child], tree.hosts[child]
        mac = (network.hosts.get(host) or Endpoint(address=rank.host)).mac_number
        return Member(
            child, secret, network.port_towards(switch, host), mac, int(rank.host), rank.port
        )

    members = {
        name: tuple(member(name, child) for child in children)
        for name, children in tree.children.items()
    }
    return tuple(Region(name, bases[name], members[name], parents.get(name)) for name in members)


def cells_of(group: Registration) -> int:
    return group.block_bytes // CELL_BYTES
