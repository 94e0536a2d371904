"""The `jct` policy asks the completion-time model what a slot is worth to each job."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from pydantic import Field

from netfold import timing
from netfold.files import Fraction
from netfold_controller.memory.policies.budget import Budget
from netfold_controller.memory.policies.policy import Decision, Demand, Policy, Snapshot
from netfold_controller.memory.policies.shares import Lend, Threshold
from netfold_controller.memory.policies.time_sharing import share_in_time

# A job's need is cut into portions that are ranked separately, since each gains less than the last.
_PORTIONS = 3
_NEWCOMER_AGE_S = 3.0  # By this age a group has usually been measured.


class Gains(NamedTuple):
    """This describes how much faster a group steps as it gets more slots."""

    full_rate_slots: int
    ring_step_s: float
    best_step_s: float
    # A portion is its relative speed-up per slot, and the slot counts at its start and its end.
    portions: tuple[tuple[float, int, int], ...]

    @property
    def speed_up(self) -> float:
        """Returns how much faster than on the ring the group steps at its full rate."""
        return self.ring_step_s / self.best_step_s - 1 if self.best_step_s else 0


@lru_cache(maxsize=4096)
def _gains(profile: timing.Profile, min_slots: int, max_slots: int) -> Gains:
    full = min(max_slots, max(min_slots, timing.full_rate_slots(profile)))
    ring_s = before_s = timing.step_time_s(profile, 0)
    portions, had = [], 0
    for portion in range(1, _PORTIONS + 1):
        slots = max(min_slots, full * portion // _PORTIONS)
        if slots == had or not ring_s:
            continue
        after_s = timing.step_time_s(profile, slots)
        if (worth := (ring_s / after_s - ring_s / before_s) / (slots - had)) > 1e-12:
            portions.append((worth, had, slots))
        had, before_s = slots, after_s
    return Gains(full, ring_s, before_s, tuple(portions))


Groups = list[tuple[Demand, Gains]]


def with_gains(snapshot: Snapshot) -> Groups:
    return [(g, _gains(g.profile, g.smallest_lease, g.max_slots)) for g in snapshot.groups]


class Jct(Policy):
    """Minimizes job completion time (JCT), by putting slots where they save the most time."""

    threshold: Threshold = 0.2
    floor: Fraction = Field(
        default=0.1,
        description="A job that is new or cannot borrow gets this fraction of an equal share.",
    )
    lend: Lend = True

    def decide(self, snapshot: Snapshot) -> Decision:
        budget, groups = Budget(snapshot, tenants_first=True), with_gains(snapshot)
        self._serve_newcomers(groups, budget)
        self._minimize_time(groups, budget)
        self._share_in_time(groups, budget)
        return budget.decision(self.threshold)

    def _share_in_time(self, groups: Groups, budget: Budget) -> dict[str, float]:
        """Lends regions, first to the groups that gain most. Returns the borrowers' step times."""
        if not self.lend:
            return {}
        ranked = sorted(groups, key=lambda pair: -pair[0].weight * pair[1].speed_up)
        return share_in_time(budget, self.threshold, (group for group, _ in ranked))

    def _serve_newcomers(self, groups: Groups, budget: Budget) -> None:
        """Gives new groups their floor first, since only a lease lets a round trip be measured."""
        self._give_floor([pair for pair in groups if pair[0].age_s < _NEWCOMER_AGE_S], budget)

    def _give_floor(self, groups: Groups, budget: Budget) -> None:
        if not (self.floor and groups):
            return
        group_counts = Counter(switch for group in budget.groups for switch in group.switches)
        shares = {name: budget.free[name] / count for name, count in group_counts.items()}
        for group, gains in groups:
            share = min(map(shares.__getitem__, group.switches))
            floor = min(max(group.min_slots, self.floor * share), gains.full_rate_slots)
            if group.age_s < _NEWCOMER_AGE_S:
                floor = max(floor, group.smallest_lease)
            elif 2 * group.min_slots > share:  # Floors alone would use up the memory.
                continue
            # The budget refuses a floor that is too small to help.
            budget.raise_to(group, floor, "the minimum share: others gain more from a slot")

    def _minimize_time(
        self, groups: Groups, budget: Budget, bonuses: Mapping[str, float] | None = None
    ) -> None:
        """Hands out the free slots by their worth, which `bonuses` multiplies for some groups."""
        if budget.spent:
            return
        # A borrower is measured too, and gains more from a whole region than from a floor.
        self._give_floor([p for p in groups if not (self.lend and p[0].can_borrow)], budget)
        # Measurements are noisy, so slots change hands only for a clear gain.
        holders_bonus, portions = 1 + self.threshold, []
        for group, gains in groups:
            weight = group.weight * (bonuses or {}).get(group.id, 1)
            for worth, first, last in gains.portions:
                bonus = holders_bonus if 2 * group.slots >= first + last else 1
                portions.append((worth * weight * bonus, group, last))
        for _, group, slots in sorted(portions, key=itemgetter(0), reverse=True):
            budget.raise_to(group, slots, "its slots save the most time")
            if budget.spent:
                return
        budget.spread_the_rest()
