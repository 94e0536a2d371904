"""The `edf` policy is the textbook rival of `deadline`."""

from pydantic import Field

from netfold import timing
from netfold.files import Fraction
from netfold.units import format_duration
from netfold_controller.memory.policies.budget import Budget
from netfold_controller.memory.policies.completion_time import Gains, Jct, with_gains
from netfold_controller.memory.policies.policy import Decision, Demand, Snapshot


class Edf(Jct):
    """Gives the full rate to the earliest deadline first, and the rest as `jct` does.

    It passes over a job that the free slots cannot save, and one that is safe on the ring.
    """

    margin: Fraction = Field(
        default=0.3,
        description="A job is safe if it meets its deadline on the ring with this share to spare.",
    )

    def decide(self, snapshot: Snapshot) -> Decision:
        budget, groups = Budget(snapshot, tenants_first=True), with_gains(snapshot)
        self._serve_newcomers(groups, budget)
        for group, gains in sorted(groups, key=lambda pair: pair[0].deadline_s or 0):
            if self._is_worth_serving(group, gains, budget.most_for(group)):
                reason = f"its deadline comes early, in {format_duration(group.deadline_s or 0)}"
                budget.raise_to(group, gains.full_rate_slots, reason, firm=True)
        self._minimize_time(groups, budget)
        self._share_in_time(groups, budget)
        return budget.decision(self.threshold)

    def _is_worth_serving(self, group: Demand, gains: Gains, slots: int) -> bool:
        left_s, steps = group.deadline_s, group.steps_left
        if left_s is None or steps is None or not (slots and gains.portions):
            return False
        # A job that has outlasted its declared length may need every step that it can get.
        if steps and steps * gains.ring_step_s <= left_s * (1 - self.margin):
            return False
        return steps * timing.step_time_s(group.profile, slots) <= left_s
