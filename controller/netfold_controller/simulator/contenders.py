"""What a simulation compares: the controller's policies, and three references."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from netfold import timing
from netfold_controller.memory.policies import Demand, Policy, Snapshot
from netfold_controller.memory.policies.loading import decide


class Contender:
    """It serves one run. As it stands it is `ring`, which gives nobody anything."""

    shares_memory = False  # if so, `share` is called whenever the controller would decide
    makes_leases = False  # if so, a change of slots has its cost

    def slots_at_start(self, group: Demand) -> float:
        return 0

    def share(self, snapshot: Snapshot) -> Mapping[str, float]:
        return {}

    def useful_slots(self, group: Demand, slots: float) -> float:
        """The memory that is at work for a group with so many slots."""
        return min(slots, group.full_rate_slots)


class Unlimited(Contender):
    def slots_at_start(self, group: Demand) -> float:
        return group.full_rate_slots


class SharedPool(Contender):
    """Blocks hash into one pool, as in ATP, and one that finds its slot taken goes another way.

    Each slot is a loss system with one server: of M slots, under a load of A blocks from other
    jobs, a block finds its own free with probability M / (M + A). The model is kind to ATP. A block
    holds one slot where ours needs two, a job holds none while it computes, and a block that
    collides takes the ring rather than a parameter server.
    """

    shares_memory = True

    def share(self, snapshot: Snapshot) -> Mapping[str, float]:
        loads = {group.id: self._window(group) * self._duty(group) for group in snapshot.groups}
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
            # The lease with which the switch would sum the same share of the tensor.
            ring = timing.ring_efficiency(group.profile.ranks)
            slots[group.id] = group.full_rate_slots * hits * ring / (1 - hits + hits * ring)
        return slots

    def useful_slots(self, group: Demand, slots: float) -> float:
        ring = timing.ring_efficiency(group.profile.ranks)
        hits = slots / (slots + (group.full_rate_slots - slots) * ring)
        return hits * self._window(group) * self._duty(group)

    @staticmethod
    def _window(group: Demand) -> float:
        return group.full_rate_slots / 2

    @staticmethod
    def _duty(group: Demand) -> float:
        allreduce_s = timing.allreduce_time_s(group.profile, group.full_rate_slots)
        return allreduce_s / (allreduce_s + group.profile.compute_s)


class Managed(Contender):
    """A policy, held to the same checks as in the controller."""

    shares_memory = makes_leases = True

    def __init__(self, policy: Policy, name: str) -> None:
        self._policy, self._name = policy, name
        self._state: Any = None

    def share(self, snapshot: Snapshot) -> Mapping[str, float]:
        decision = decide(self._policy, self._name, replace(snapshot, state=self._state))
        self._state = decision.state
        return decision.slots


REFERENCES: dict[str, type[Contender]] = {
    "ring": Contender,
    "shared": SharedPool,
    "unlimited": Unlimited,
}
