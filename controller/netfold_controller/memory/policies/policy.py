"""Defines what a policy sees and what it returns."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from netfold import timing
from netfold.files import FileModel

MAX_BORROWERS = 16  # of one region


@dataclass(frozen=True, slots=True)
class Demand:
    """A demand describes a group that wants memory.

    The group needs the same number of slots on each of its switches: none, or from `min_slots` to
    `max_slots`. A group with none may borrow another's region, which it uses while that is idle.
    """

    id: str
    job: str
    switches: tuple[str, ...]
    profile: timing.Profile
    slots: int = 0  # what it holds now
    min_slots: int = 2
    max_slots: int = 1024
    weight: float = 1
    age_s: float = 0
    deadline_s: float | None = None  # from now
    steps_left: float | None = None
    tenant: str = ""  # Its groups' weights add up to the tenant's.
    can_borrow: bool = False
    can_lend: bool = False
    borrows_from: str | None = None  # the id of the group whose region it borrows now
    min_useful_slots: int = 0  # A smaller lease would not make it faster.

    @property
    def smallest_lease(self) -> int:
        """Returns the fewest slots that the group can take and that would help it."""
        return max(self.min_slots, self.min_useful_slots)

    @property
    def full_rate_slots(self) -> int:
        """Returns the slots that the link's full rate needs, within the group's own limits."""
        return min(self.max_slots, max(self.min_slots, timing.full_rate_slots(self.profile)))


@dataclass(frozen=True)
class Snapshot:
    """A snapshot is all that a policy knows when it decides."""

    groups: tuple[Demand, ...]  # oldest first
    capacity: Mapping[str, int]  # of each switch, in slots
    state: Any = None  # from this policy's last decision


@dataclass(frozen=True)
class Decision:
    """A decision gives slots to groups by their ids. A group that is left out gets none.

    A group with no slots may borrow the region of one that has some.
    """

    slots: Mapping[str, int]
    reasons: Mapping[str, str] = field(default_factory=dict)  # for `netfold status`
    state: Any = None  # comes back in the next snapshot
    borrows: Mapping[str, str] = field(default_factory=dict)  # each borrower's id, and its owner's


def why_cannot_borrow(group: Demand, owner: Demand, owner_slots: int) -> str:
    """Returns what keeps a group with no slots from borrowing an owner's region, or else ''."""
    if not group.can_borrow:
        return "it cannot borrow"
    if not owner.can_lend:
        return "that group cannot lend"
    if not owner_slots:
        return "that group has no slots"
    if not all(switch in owner.switches for switch in group.switches):
        return "that region is not on all of its switches"
    if min(owner_slots, group.max_slots) < group.min_slots:
        return f"it needs {group.min_slots} slots, and that region has {owner_slots}"
    return ""


def max_borrowers(slots: int) -> int:
    """Returns how many groups may borrow a region of `slots`."""
    return min(slots - 1, MAX_BORROWERS)


class Policy(FileModel):
    """A policy is a function from a snapshot to a decision, and does no I/O.

    Its fields are its parameters. If `decide` raises or breaks a limit, the controller keeps the
    last good allocation, and the simulator stops.
    """

    @abstractmethod
    def decide(self, snapshot: Snapshot) -> Decision: ...
