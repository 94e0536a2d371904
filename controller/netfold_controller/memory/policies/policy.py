"""What a policy sees, and what it returns."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from netfold import timing
from netfold.files import FileModel


@dataclass(frozen=True, slots=True)
class Demand:
    """A group that wants memory. It needs the same number of slots on each of its switches."""

    id: str
    job: str
    switches: tuple[str, ...]
    profile: timing.Profile
    slots: int = 0  # that it has now
    min_slots: int = 2  # give it this many or more, or else none
    max_slots: int = 1024
    weight: float = 1
    age_s: float = 0
    deadline_s: float | None = None  # from now
    steps_left: float | None = None

    @property
    def full_rate_slots(self) -> int:
        """What the model says it needs for the link's full rate, within its own limits."""
        return min(self.max_slots, max(self.min_slots, timing.full_rate_slots(self.profile)))


@dataclass(frozen=True)
class Snapshot:
    groups: tuple[Demand, ...]  # oldest first
    capacity: Mapping[str, int]  # of each switch, in slots
    state: Any = None  # from this policy's last decision


@dataclass(frozen=True)
class Decision:
    slots: Mapping[str, int]  # by group id. A group that is left out gets none
    reasons: Mapping[str, str] = field(default_factory=dict)  # for `netfold status`
    state: Any = None


class Policy(FileModel):
    """A function from a snapshot to slots. Its fields are its parameters. It does no I/O."""

    @abstractmethod
    def decide(self, snapshot: Snapshot) -> Decision: ...
