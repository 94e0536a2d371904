"""The `deadline` policy spends slots where they save the most deadlines."""

from typing import Annotated, NamedTuple

from pydantic import Field

from netfold import timing
from netfold.files import Fraction
from netfold.units import format_duration
from netfold_controller.memory.policies.budget import Budget
from netfold_controller.memory.policies.completion_time import Gains, Jct, with_gains
from netfold_controller.memory.policies.length_errors import LengthErrors
from netfold_controller.memory.policies.policy import Decision, Demand, Snapshot

# A job that gets ahead of its deadline while memory is spare needs less when it is short.
_HEAD_START_BONUS = 1.5
# Each change of lease stalls a job, so a plan with no time at all to spare would just miss.
_MIN_RESERVE_S = 2.0


class _DeadlineNeed(NamedTuple):
    group: Demand
    left_s: float
    slots: int  # More slots than these make the deadline no likelier to be met.
    safe_slots: int  # These also cover the margin.
    chance: float  # This is the probability that the slots turn a miss into a hit.


class Deadline(Jct):
    """Gives each deadline that can be met the minimum that meets it, and the rest as `jct` does."""

    margin: Annotated[Fraction, Field(le=0.5)] = Field(
        default=0.05,
        json_schema_extra={"maximum": 0.5},  # A search would otherwise use Fraction's bound of 1.
        description="This fraction of the time left is kept in reserve, if memory allows.",
    )
    doubt: Fraction = Field(
        default=0,
        description="A job may be longer or shorter than it declares by this fraction.",
    )
    learn: bool = Field(
        default=True, description="Raise the doubt to what the jobs that have ended show."
    )

    def decide(self, snapshot: Snapshot) -> Decision:
        budget, groups = Budget(snapshot, tenants_first=True), with_gains(snapshot)
        self._serve_newcomers(groups, budget)
        errors = (snapshot.state or LengthErrors()).after_departures(snapshot.groups)
        doubt = max(self.doubt, errors.doubt if self.learn else 0)
        needs = []
        for group, gains in groups:
            # A wrong length is wrong by a share of the whole job, however little of it is left.
            length = (group.steps_left or 0) + group.age_s / (gains.ring_step_s or 1)
            uncertain_steps = doubt * max(length, errors.lengths.get(group.id, 0))
            if need := self._deadline_need(group, gains, uncertain_steps, budget.most_for(group)):
                needs.append(need)
        # Serving the cheapest first, in slots times seconds, saves the most deadlines.
        needs.sort(key=lambda n: n.slots * n.left_s / (n.chance * n.group.weight))
        granted = [need for need in needs if _grant_all_or_nothing(budget, need, need.slots)]
        for need in granted:
            _grant_all_or_nothing(budget, need, need.safe_slots)
        self._minimize_time(groups, budget, {need.group.id: _HEAD_START_BONUS for need in needs})
        borrowers_steps_s = self._share_in_time(groups, budget)
        errors = errors.after_decision(snapshot.groups, budget.slots, borrowers_steps_s)
        return budget.decision(self.threshold, errors)

    def _deadline_need(
        self, group: Demand, gains: Gains, uncertain_steps: float, most: int
    ) -> _DeadlineNeed | None:
        """Returns None if the group has no deadline, cannot meet it, or meets it on the ring."""
        left_s, steps = group.deadline_s, group.steps_left
        if left_s is None or left_s <= 0 or steps is None or not gains.portions:
            return None
        best_step_s = gains.best_step_s
        if (most := min(most, gains.full_rate_slots)) < gains.full_rate_slots:
            best_step_s = timing.step_time_s(group.profile, most)
        min_steps, max_steps = max(0, steps - uncertain_steps), steps + uncertain_steps
        # These are the steps that fit before the deadline, with no slots and with the most.
        on_ring, at_best = left_s / gains.ring_step_s, left_s / best_step_s
        if min_steps > at_best or max_steps <= on_ring * (1 - self.margin):
            return None

        def slots_for(time_s: float) -> int:
            slots = timing.slots_for_step_time(group.profile, time_s / max_steps)
            slots = most if slots is None else min(slots, most)
            return max(slots, group.smallest_lease) if slots else 0

        saved = min(max_steps, at_best) - max(min_steps, on_ring)
        chance = max(saved / (max_steps - min_steps), 1e-9) if max_steps > min_steps else 1
        reserve_s = self.margin * left_s
        slots = slots_for(left_s - min(reserve_s, _MIN_RESERVE_S))
        return _DeadlineNeed(group, left_s, slots, slots_for(left_s - reserve_s), chance)


def _grant_all_or_nothing(budget: Budget, need: _DeadlineNeed, slots: int) -> bool:
    """Returns whether the slots fit. Part of them would not meet the deadline."""
    if slots > budget.most_for(need.group):
        return False
    if slots > budget.slots[need.group.id]:
        reason = f"it needs {slots} to meet its deadline, in {format_duration(need.left_s)}"
        budget.raise_to(need.group, slots, reason, firm=True)
    return True
