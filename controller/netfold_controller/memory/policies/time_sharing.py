"""Lets groups share regions in time, once a policy has divided the slots.

1. Groups that borrow now return to their owners, if that still serves them.
2. Partial leases of one tenant are pooled, where no group becomes slower.
3. Groups with no slots borrow the region where they add the most, and borrowers may move.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable

from netfold_controller.memory.policies.budget import Budget
from netfold_controller.memory.policies.policy import Demand
from netfold_controller.memory.policies.region import (
    MIN_AVAILABILITY,
    Region,
    gain_of_lease,
    most_idle,
)

_TRIES = 3  # A group weighs only this many of the best regions, which keeps a decision quick.
_MIN_POOLING_GAIN = 0.01  # For less than this speed-up, a lease of one's own is the safer thing.


def share_in_time(
    budget: Budget, threshold: float = 0, order: Iterable[Demand] | None = None
) -> dict[str, float]:
    """Pools and lends a budget's regions, and returns each borrower's predicted step time.

    Call it last, before `Budget.decision`. Groups choose in `order`, or else oldest first. A
    borrower changes its owner only for a gain of more than the fraction `threshold`. Slots never
    pass to another tenant, and firm slots stay where they are.
    """
    groups = [
        group
        for group in (budget.groups if order is None else order)
        if group.can_borrow
        and budget.slots[group.id] < group.full_rate_slots
        and budget.may_give_up_slots(group)
    ]
    if not groups:
        return {}
    sharing = _Sharing(budget, threshold)
    if not sharing.has_regions:
        return {}
    sharing.return_to_owners(groups)
    sharing.pool(groups)
    sharing.lend(groups)
    return sharing.commit()


class _Sharing:
    """This holds the regions while one decision is made."""

    def __init__(self, budget: Budget, threshold: float) -> None:
        self._budget, self._threshold = budget, threshold
        least_idle = MIN_AVAILABILITY * (1 - threshold)
        lent = set(budget.borrows.values())
        self._regions = {
            group.id: Region(group, slots)
            for group in budget.groups
            if (slots := budget.slots[group.id])
            and group.can_lend
            and group.id not in lent
            # A pool may yet give the owner its full rate, and so a longer pause.
            and most_idle(group) > least_idle
        }
        self._owner_of: dict[str, str] = {}
        self._promised_gains: dict[str, float] = {}  # of the groups that gave up a lease
        self._pooling_tenants: dict[str, None] = {}

    @property
    def has_regions(self) -> bool:
        return bool(self._regions)

    def return_to_owners(self, groups: list[Demand]) -> None:
        # Those with slots go first, since they bring the region back to its size.
        for group in sorted(groups, key=lambda group: not self._budget.slots[group.id]):
            if group.borrows_from in self._regions and group.borrows_from != group.id:
                tolerated_loss = self._threshold * self._regions[group.borrows_from].gain
                self._join_best(group, [group.borrows_from], -tolerated_loss)

    def pool(self, groups: list[Demand]) -> None:
        """Offers each partial lease to the regions of its tenant on the same switches."""
        slots, movable = self._budget.slots, {group.id for group in groups}
        peers = defaultdict(list)
        for group in self._budget.groups:
            if slots[group.id] and (group.id in movable or group.id in self._regions):
                peers[group.tenant, frozenset(group.switches)].append(group)
        for members in peers.values():
            # The first become the owners: those that must, and then those that hold the most now.
            members.sort(key=lambda g: (g.id in movable and not self._lends(g), -g.slots))
            partial: list[str] = []
            for group in members:
                if group.id in movable:
                    self._join_best(group, partial, _MIN_POOLING_GAIN * group.weight)
                partial = [*filter(self._is_partial, [*partial, group.id])][-_TRIES:]
            # A lease that found no other to pool with may still be worth less than a loan.
            for group in reversed(members):
                if group.id in movable and slots[group.id] and not self._lends(group):
                    owners = [g.id for g in members if g.id in self._regions and g is not group]
                    self._join_best(group, self._emptiest(owners), _MIN_POOLING_GAIN * group.weight)
        self._hand_back_surplus()

    def _hand_back_surplus(self) -> None:
        """Gives a tenant's other leases the slots that its pools did not need."""
        budget = self._budget
        for tenant in self._pooling_tenants:
            holders = [g for g in budget.groups if g.tenant == tenant and budget.slots[g.id]]
            budget.fill(holders, lambda group: group.full_rate_slots, "")
            budget.fill(holders, lambda group: group.max_slots, "")
        for owner, region in self._regions.items():
            self._regions[owner] = region.resized(budget.slots[owner])

    def lend(self, groups: list[Demand]) -> None:
        """Finds a region for each group with no slots, and a better one for each borrower."""
        on_switch = defaultdict(list)
        for owner, region in self._regions.items():
            for switch in region.owner.switches:
                on_switch[switch].append(owner)
        covering: dict[tuple[str, ...], list[str]] = {}
        for group in sorted(groups, key=lambda group: group.id in self._owner_of):
            if self._budget.slots[group.id]:
                continue
            if group.switches not in covering:
                first, *rest = (on_switch[switch] for switch in group.switches)
                shared = set(first).intersection(*rest)
                covering[group.switches] = [owner for owner in first if owner in shared]
            owners = self._emptiest(covering[group.switches])
            if (present := self._owner_of.get(group.id)) is None:
                self._join_best(group, owners)
            elif others := [owner for owner in owners if owner != present]:
                self._move(group, self._regions[present], others)

    def _move(self, group: Demand, present: Region, others: list[str]) -> None:
        left = present.without(group)
        # Noise in every borrower's profile moves the sum, so the threshold is a share of all of it.
        gain_to_beat = max(0, present.gain - left.gain) + self._threshold * present.gain
        if self._join_best(group, others, gain_to_beat):
            self._regions[left.owner.id] = left

    def _emptiest(self, owners: list[str]) -> list[str]:
        """Returns the owners whose regions have the most to offer."""

        def offer(owner: str) -> float:
            region = self._regions[owner]
            return region.vacancy * region.rate_share

        if len(owners) <= _TRIES:
            return owners
        return heapq.nlargest(_TRIES, owners, key=offer)

    def _is_partial(self, owner: str) -> bool:
        region = self._regions.get(owner)
        return region is not None and region.slots < region.owner.full_rate_slots

    def _lends(self, group: Demand) -> bool:
        return group.id in self._regions and bool(self._regions[group.id].borrowers)

    def _join_best(self, group: Demand, owners: list[str], gain_to_beat: float = 0) -> bool:
        """Makes a group borrow where all gain the most together, and returns whether it does."""
        if self._lends(group):
            return False
        given = self._budget.slots[group.id]
        promised = gain_of_lease(group, given) if given else self._promised_gains.get(group.id, 0)
        best = None
        for region in map(self._regions.__getitem__, owners):
            owner, slots, gain = region.owner, region.slots, -region.gain
            if given:
                if (owner.tenant, set(owner.switches)) != (group.tenant, set(group.switches)):
                    continue
                slots = max(slots, min(slots + given, owner.full_rate_slots))
                speed_up = gain_of_lease(owner, slots) - gain_of_lease(owner, region.slots)
                gain += owner.weight * speed_up - group.weight * promised
            joined = region.resized(slots).joined_by(group, promised, self._threshold)
            if joined and gain + joined.gain > gain_to_beat:
                best, gain_to_beat = joined, gain + joined.gain
        if not best:
            return False
        if given:
            self._budget.pool(group, best.owner, best.slots)
            self._regions.pop(group.id, None)
            self._promised_gains[group.id] = promised
            self._pooling_tenants[group.tenant] = None
        self._regions[best.owner.id], self._owner_of[group.id] = best, best.owner.id
        return True

    def commit(self) -> dict[str, float]:
        steps_s = {}
        for region in self._regions.values():
            for borrower in region.borrowers:
                share = borrower.availability(region.crowding)
                reason = f"it borrows a region that should be free for {share:.0%} of its bytes"
                self._budget.lend(borrower.group, region.owner, reason)
                steps_s[borrower.group.id] = borrower.step_s(region.crowding)
        return steps_s
