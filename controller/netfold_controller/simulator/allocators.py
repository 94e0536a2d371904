"""Allocators give slots to simulated jobs: by a policy, or as one of three references."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from netfold import timing
from netfold_controller.memory.policies import Demand, Policy, Snapshot
from netfold_controller.memory.policies.loading import decide
from netfold_controller.memory.quotas import TenantLimits, apply_tenant_limits


class Allocation(NamedTuple):
    """An allocation is the slots that a job may use: its own, or those of an owner."""

    slots: float = 0
    owner: str | None = None
    availability: float = 1


class Allocator:
    """An allocator serves one run. This base class is the reference `ring`, and gives no slots."""

    shares_memory = False  # If true, `share` is called whenever the controller would decide.
    makes_leases = False  # If true, a change of slots stalls the job.

    def slots_at_start(self, group: Demand) -> float:
        return 0

    def share(self, snapshot: Snapshot, measured: Mapping[str, Demand]) -> Mapping[str, Allocation]:
        """Divides the memory, given what is known of the groups, and their true demands by id."""
        return {}

    def useful_slots(self, group: Demand, slots: float) -> float:
        """Returns how many of a group's slots make it faster."""
        return min(slots, group.full_rate_slots)


class UnlimitedMemory(Allocator):
    """This reference gives every group the slots for its full rate."""

    def slots_at_start(self, group: Demand) -> float:
        return group.full_rate_slots


class SharedPool(Allocator):
    """Blocks hash into one pool, as in ATP, and one that finds its slot taken goes another way.

    Each slot is a loss system with one server: of M slots, under a load of A blocks from other
    jobs, a block finds its own free with probability M / (M + A). The model favours ATP. A block
    holds one slot where ours needs two, a job holds none while it computes, and a block that
    collides takes the ring rather than a parameter server.
    """

    shares_memory = True

    def share(self, snapshot: Snapshot, measured: Mapping[str, Demand]) -> Mapping[str, Allocation]:
        loads = {
            group.id: self._window(group) * self._duty_cycle(group) for group in snapshot.groups
        }
        totals = dict.fromkeys(snapshot.capacity, 0.0)
        for group in snapshot.groups:
            for switch in group.switches:
                totals[switch] += loads[group.id]
        slots = {}
        for group in snapshot.groups:
            hits = 1.0
            for switch in group.switches:
                pool, others = snapshot.capacity[switch], totals[switch] - loads[group.id]
                hits *= min(1, pool / self._window(group)) * pool / (pool + others) if pool else 0
            # The result is the lease with which the switch would sum the same share of the tensor.
            ring = timing.ring_efficiency(group.profile.ranks)
            share = hits * ring / (1 - hits + hits * ring)
            slots[group.id] = Allocation(group.full_rate_slots * share)
        return slots

    def useful_slots(self, group: Demand, slots: float) -> float:
        ring = timing.ring_efficiency(group.profile.ranks)
        hits = slots / (slots + (group.full_rate_slots - slots) * ring)
        return hits * self._window(group) * self._duty_cycle(group)

    @staticmethod
    def _window(group: Demand) -> float:
        return group.full_rate_slots / 2

    @staticmethod
    def _duty_cycle(group: Demand) -> float:
        busy_s, idle_s = timing.busy_and_idle_s(group.profile, group.full_rate_slots)
        return busy_s / (busy_s + idle_s)


class PolicyAllocator(Allocator):
    """This allocator asks a policy, and checks each decision as the controller does."""

    shares_memory = makes_leases = True

    def __init__(self, policy: Policy, name: str) -> None:
        self._policy, self._name = policy, name
        self._state: Any = None

    def share(self, snapshot: Snapshot, measured: Mapping[str, Demand]) -> Mapping[str, Allocation]:
        tenants = {group.tenant: TenantLimits() for group in snapshot.groups if group.tenant}
        shown = apply_tenant_limits(snapshot.groups, tenants)[0] if tenants else snapshot.groups
        decision = decide(self._policy, self._name, Snapshot(shown, snapshot.capacity, self._state))
        self._state = decision.state
        allocations = {id_: Allocation(slots) for id_, slots in decision.slots.items()}
        borrowers = defaultdict(list)
        for id_, owner in decision.borrows.items():
            borrowers[owner].append(id_)
        for owner, ids in borrowers.items():
            slots, groups = decision.slots[owner], [measured[id_] for id_ in ids]
            profiles = tuple(group.profile for group in groups)
            shares = _availabilities(measured[owner].profile, slots, profiles)
            for group, share in zip(groups, shares, strict=True):
                allocations[group.id] = Allocation(min(slots, group.max_slots), owner, share)
        return allocations


@lru_cache(maxsize=4096)
def _availabilities(
    owner: timing.Profile, slots: int, borrowers: tuple[timing.Profile, ...]
) -> list[float]:
    return [
        timing.availability(profile, slots, owner, borrowers[:n] + borrowers[n + 1 :])
        for n, profile in enumerate(borrowers)
    ]


BASELINES: dict[str, type[Allocator]] = {
    "ring": Allocator,
    "shared": SharedPool,
    "unlimited": UnlimitedMemory,
}
