"""Hands out slots within every limit, so that a policy only has to choose the order."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from netfold_controller.memory.policies.policy import (
    Decision,
    Demand,
    Snapshot,
    max_borrowers,
    why_cannot_borrow,
)
from netfold_controller.memory.policies.tenant_shares import TenantShares


class Budget:
    """A budget tracks the free slots of each switch while a policy builds one decision.

    It never exceeds a switch's capacity or a group's limits, and grants no lease too small to help.
    A request that does not fit is reduced or ignored, and never raises. With `tenants_first`, it
    also holds back what each tenant is owed from the groups of all the others, until
    `spread_the_rest`.
    """

    def __init__(self, snapshot: Snapshot, tenants_first: bool = False) -> None:
        self.free = dict(snapshot.capacity)
        self.slots = {group.id: 0 for group in snapshot.groups}
        self.groups = snapshot.groups
        self.borrows: dict[str, str] = {}
        self._borrowers: dict[str, list[Demand]] = {}  # by their owner's id
        self._reasons: dict[str, str] = {}
        self._floors: dict[str, int] = {}
        has_rivals = len({group.tenant for group in snapshot.groups}) > 1
        self._shares = TenantShares(snapshot, _usable_slots) if has_rivals else None
        self._holds_back = tenants_first

    @property
    def spent(self) -> bool:
        """Returns whether every switch is full."""
        return not any(self.free.values())

    def most_for(self, group: Demand) -> int:
        """Returns the maximum that the group could hold, including what it has been given."""
        if group.id in self.borrows:
            return 0
        if self._shares and self._holds_back:
            room = self._shares.room_for(group, self.free)
        else:
            room = min(map(self.free.__getitem__, group.switches))
        return min(group.max_slots, self.slots[group.id] + room)

    def raise_to(self, group: Demand, slots: float, reason: str, firm: bool = False) -> int:
        """Raises a group toward `slots`, as far as there is room, and returns what it then has.

        The first reason that gives a group anything is the one shown, unless a later one doubles
        its slots and is not empty. Neither `pool` nor the threshold of `decision` takes a group
        below a `firm` amount.
        """
        had = self.slots[group.id]
        slots = min(int(slots), self.most_for(group)) if slots > had else had
        if slots <= had or slots < group.smallest_lease:
            return had
        self._set(group, slots)
        if slots > 2 * had and group.id not in self._floors and (reason or not had):
            self._reasons[group.id] = reason
        if firm:
            self._floors[group.id] = slots
        return slots

    def _set(self, group: Demand, slots: int) -> None:
        for switch in group.switches:
            self.free[switch] -= slots - self.slots[group.id]
        if self._shares:
            self._shares.take(group, slots - self.slots[group.id])
        self.slots[group.id] = slots

    def fill(self, groups: Iterable[Demand], most: Callable[[Demand], int], reason: str) -> None:
        """Raises groups by weighted max-min fairness, each up to `most(group)` if there is room.

        Every tenant gets what it is owed before any other gets that memory.
        """
        groups = list(groups)
        limits = {group.id: most(group) for group in groups}
        if self._shares and not self._holds_back:
            self._holds_back = True
            self._fill(groups, limits, reason)
            self._holds_back = False
        self._fill(groups, limits, reason)

    def _fill(self, groups: list[Demand], limits: dict[str, int], reason: str) -> None:
        rising = [g for g in groups if self.slots[g.id] < min(limits[g.id], self.most_for(g))]
        while rising:
            weights = dict.fromkeys(self.free, 0.0)
            for group in rising:
                for switch in group.switches:
                    weights[switch] += group.weight
            levels = {name: self.free[name] / (weight or 1) for name, weight in weights.items()}
            still_rising = []
            for group in rising:
                had = self.slots[group.id]
                share = group.weight * min(map(levels.__getitem__, group.switches))
                # Where a share is below a group's minimum, the oldest groups get their minimum.
                wanted = max(had + max(1, math.floor(share)), group.smallest_lease)
                has = self.raise_to(group, min(wanted, limits[group.id]), reason)
                if had < has < limits[group.id]:
                    still_rising.append(group)
            rising = still_rising

    def spread_the_rest(self) -> None:
        """Shares out the slots that are still free, since a longer window tolerates more jitter."""
        self._holds_back = False
        if not self.spent:
            self.fill(self.groups, lambda group: group.max_slots, "nobody else needs these slots")

    def lend(self, group: Demand, owner: Demand, reason: str) -> bool:
        """Lets a group with no slots borrow an owner's region, and returns whether it can.

        A borrower gets no slots of its own afterwards.
        """
        borrowers = [*self._borrowers.get(owner.id, ()), group]
        if self.slots[group.id] or group.id in self.borrows:
            return False
        if not _can_serve(owner, self.slots[owner.id], borrowers):
            return False
        self.borrows[group.id], self._borrowers[owner.id] = owner.id, borrowers
        self._reasons[group.id] = reason
        return True

    def may_give_up_slots(self, group: Demand) -> bool:
        """Returns whether a group has no firm slots, and neither lends nor borrows."""
        id_ = group.id
        return id_ not in self._floors and id_ not in self._borrowers and id_ not in self.borrows

    def pool(self, group: Demand, owner: Demand, slots: int) -> None:
        """Frees a group's slots, and raises an owner toward `slots` with them.

        It does nothing unless both are of one tenant, and the group may give up its slots.
        """
        if group.tenant != owner.tenant or not self.may_give_up_slots(group):
            return
        self._set(group, 0)
        had = self.slots[owner.id]
        slots = min(slots, owner.max_slots, had + min(self.free[s] for s in owner.switches))
        if 0 < had < slots:
            self._set(owner, slots)
            if owner.id not in self._floors:
                self._reasons[owner.id] = "its tenant's jobs pool their slots in its region"

    def decision(self, threshold: float = 0, state: Any = None) -> Decision:
        """Returns the finished decision.

        To avoid churn, a group keeps its present slots if they still fit and its new share differs
        from them by no more than the fraction `threshold`. That never costs a tenant its share.
        """
        unchanged = [
            group
            for group in self.groups
            if group.slots != self.slots[group.id]
            and abs(group.slots - self.slots[group.id]) <= threshold * group.slots
            and max(group.smallest_lease, self._floors.get(group.id, 0)) <= group.slots
            and group.id not in self.borrows
            and _can_serve(group, group.slots, self._borrowers.get(group.id, []))
        ]
        unchanged.sort(key=lambda group: group.slots - self.slots[group.id])
        self._keep_present_slots(unchanged)
        for group in self.groups:
            if not (self.slots[group.id] or group.id in self.borrows):
                needed = group.smallest_lease
                self._reasons[group.id] = f"others come first, and it needs {needed} slots"
        return Decision(self.slots, self._reasons, state, self.borrows)

    def _keep_present_slots(self, groups: list[Demand]) -> None:
        decided, short_anyway = dict(self.slots), self._short_tenants()
        for group in groups:
            if group.slots <= self.most_for(group):
                self._set(group, group.slots)
        if wronged := self._short_tenants() - short_anyway:
            for group in groups:
                self._set(group, decided[group.id])
            self._keep_present_slots([group for group in groups if group.tenant not in wronged])

    def _short_tenants(self) -> set[str]:
        return self._shares.short_of_their_share() if self._shares else set()


def _can_serve(owner: Demand, slots: int, borrowers: list[Demand]) -> bool:
    return len(borrowers) <= max_borrowers(slots) and not any(
        why_cannot_borrow(group, owner, slots) or slots < group.min_useful_slots
        for group in borrowers
    )


def _usable_slots(snapshot: Snapshot) -> dict[str, int]:
    budget = Budget(snapshot)
    budget.fill(snapshot.groups, lambda group: group.full_rate_slots, "")
    return budget.slots
