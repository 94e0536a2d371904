"""Hands out slots within every limit, so that a policy only has to choose the order."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from netfold_controller.memory.policies.policy import Decision, Demand, Snapshot


class Budget:
    def __init__(self, snapshot: Snapshot) -> None:
        self.free = dict(snapshot.capacity)
        self.slots = {group.id: 0 for group in snapshot.groups}
        self.groups = snapshot.groups
        self._reasons: dict[str, str] = {}
        self._floors: dict[str, int] = {}

    @property
    def spent(self) -> bool:
        """Whether every switch is full."""
        return not any(self.free.values())

    def most_for(self, group: Demand) -> int:
        """That it could hold, counting what it has been given."""
        room = min(map(self.free.__getitem__, group.switches))
        return min(group.max_slots, self.slots[group.id] + room)

    def raise_to(self, group: Demand, slots: float, reason: str, firm: bool = False) -> int:
        """Gives as much of `slots` as there is room for, and returns what the group then has.

        The first reason that gives a group anything is the one shown, unless a later one doubles
        its slots. The churn threshold never takes a group below a `firm` amount.
        """
        had = self.slots[group.id]
        slots = min(int(slots), self.most_for(group)) if slots > had else had
        if slots <= had or slots < group.min_slots:
            return had
        self._set(group, slots)
        if slots > 2 * had and group.id not in self._floors:
            self._reasons[group.id] = reason
        if firm:
            self._floors[group.id] = slots
        return slots

    def _set(self, group: Demand, slots: int) -> None:
        for switch in group.switches:
            self.free[switch] -= slots - self.slots[group.id]
        self.slots[group.id] = slots

    def fill(self, groups: Iterable[Demand], most: Callable[[Demand], int], reason: str) -> None:
        """Weighted max-min: adds to all the groups at once, each until it has `most` or no room."""
        limits = {group.id: most(group) for group in self.groups}
        rising = [g for g in groups if self.slots[g.id] < min(limits[g.id], self.most_for(g))]
        while rising:
            weights = dict.fromkeys(self.free, 0.0)
            for group in rising:
                for switch in group.switches:
                    weights[switch] += group.weight
            levels = {name: self.free[name] / (weight or 1) for name, weight in weights.items()}
            still = []
            for group in rising:
                had = self.slots[group.id]
                share = group.weight * min(map(levels.__getitem__, group.switches))
                # Where the shares are below the least that is of use, the oldest get that least.
                wanted = max(had + max(1, math.floor(share)), group.min_slots)
                has = self.raise_to(group, min(wanted, limits[group.id]), reason)
                if had < has < limits[group.id]:
                    still.append(group)
            rising = still

    def spread_the_rest(self) -> None:
        """Idle memory helps nobody, and a longer window rides out more jitter."""
        if not self.spent:
            self.fill(self.groups, lambda group: group.max_slots, "nobody else needs these slots")

    def decision(self, threshold: float = 0, state: Any = None) -> Decision:
        """A group keeps what it has if that is within `threshold` of its new share, and fits."""
        near = [
            group
            for group in self.groups
            if group.slots != self.slots[group.id]
            and abs(group.slots - self.slots[group.id]) <= threshold * group.slots
            and max(group.min_slots, self._floors.get(group.id, 0)) <= group.slots
        ]
        for group in sorted(near, key=lambda group: group.slots - self.slots[group.id]):
            if group.slots <= self.most_for(group):
                self._set(group, group.slots)
        for group in self.groups:
            if not self.slots[group.id]:
                self._reasons[group.id] = f"others come first, and it needs {group.min_slots} slots"
        return Decision(self.slots, self._reasons, state)
