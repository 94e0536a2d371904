"""Says what memory a group has now, whether its own or borrowed, and what that is worth to it."""

from typing import NamedTuple

from netfold import timing
from netfold_controller.memory.groups import GroupRecord
from netfold_controller.memory.manager import MemoryManager


class Holding(NamedTuple):
    """A group's own slots, or else those that it borrows from `lender`."""

    slots: int = 0
    borrowed_slots: int = 0
    lender: GroupRecord | None = None
    availability: float = 1  # the share of its bytes that the model expects to find them free

    def step_s(self, group: GroupRecord) -> float:
        return timing.step_time_s(
            group.profile, self.slots + self.borrowed_slots, self.availability
        )


def holding_of(manager: MemoryManager, group: GroupRecord) -> Holding:
    if not (lease := manager.leases.get(group.id)):
        return Holding()
    if not (lender := manager.lender_to(group)):
        return Holding(lease.own_slots)
    others = (
        manager.groups[id_].profile
        for id_, other in manager.leases.items()
        if other.loan and other.owner == lease.owner and other is not lease
    )
    slots = group.usable(lease.slots)
    return Holding(
        0, slots, lender, timing.availability(group.profile, slots, lender.profile, others)
    )
