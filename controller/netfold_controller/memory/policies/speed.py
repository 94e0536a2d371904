"""The policies that ask the completion-time model what a slot is worth to each job."""

from collections import Counter

from pydantic import Field

from netfold import timing
from netfold.units import format_duration
from netfold_controller.memory.policies.budget import Budget
from netfold_controller.memory.policies.policy import Decision, Demand, Policy, Snapshot
from netfold_controller.memory.policies.shares import Threshold

_PORTIONS = 3  # of a job's need, each ranked on its own, since each gains less than the last


class Jct(Policy):
    """Puts slots where they save the most time."""

    threshold: Threshold = 0.2
    floor: float = Field(
        default=0.1,
        ge=0,
        le=1,
        description="Of an equal share, for every job, so that it is measured.",
    )

    def decide(self, snapshot: Snapshot) -> Decision:
        budget = Budget(snapshot)
        self._save_time(snapshot, budget)
        return budget.decision(self.threshold)

    def _save_time(self, snapshot: Snapshot, budget: Budget) -> None:
        crowds = Counter(switch for group in snapshot.groups for switch in group.switches)
        equal_shares = {switch: budget.free[switch] / crowd for switch, crowd in crowds.items()}
        portions = []
        for index, group in enumerate(snapshot.groups):
            full = group.full_rate_slots
            floor = self.floor * min(map(equal_shares.__getitem__, group.switches))
            least = max(floor, group.min_slots) if self.floor else 0
            budget.raise_to(
                group, min(least, full), "the least share: others gain more from a slot"
            )
            portions += [(worth, index, slots) for worth, slots in self._portions(group, full)]
        for _, index, slots in sorted(portions, key=lambda portion: -portion[0]):
            budget.raise_to(snapshot.groups[index], slots, "its slots save the most time")
        budget.spread_the_rest()

    def _portions(self, group: Demand, full: int) -> list[tuple[float, int]]:
        """What each further portion is worth: seconds saved in each second, for each slot."""
        portions, had = [], 0
        ring_s = before_s = timing.step_time_s(group.profile, 0)
        for portion in range(1, _PORTIONS + 1):
            slots = max(group.min_slots, full * portion // _PORTIONS)
            if slots == had or not ring_s:
                continue
            after_s = timing.step_time_s(group.profile, slots)
            worth = group.weight * (ring_s / after_s - ring_s / before_s) / (slots - had)
            # Measurements wobble, so slots change hands only for a clear gain.
            held = group.slots >= (had + slots) / 2
            if worth > 1e-12:
                portions.append((worth * (1 + self.threshold * held), slots))
            had, before_s = slots, after_s
        return portions


class Deadline(Jct):
    """First the least memory that saves each deadline that can be saved, then as `jct`."""

    margin: float = Field(
        default=0.05,
        ge=0,
        le=0.5,
        description="Of the time left, kept in hand if there is memory for it.",
    )

    def decide(self, snapshot: Snapshot) -> Decision:
        budget = Budget(snapshot)
        needs = [(self._slots_to_meet(group, 0), group) for group in snapshot.groups]
        # The cheapest first, in slots times seconds, saves the most deadlines.
        at_risk = [(slots, group) for slots, group in needs if slots]
        at_risk.sort(key=lambda need: need[0] * (need[1].deadline_s or 0) / need[1].weight)
        saved = [group for slots, group in at_risk if self._save(budget, group, slots)]
        for group in saved + [group for slots, group in needs if slots == 0]:
            padded = self._slots_to_meet(group, self.margin)
            self._save(budget, group, group.full_rate_slots if padded is None else padded)
        self._save_time(snapshot, budget)
        return budget.decision(self.threshold)

    def _save(self, budget: Budget, group: Demand, slots: int) -> bool:
        if not 0 < slots <= budget.most_for(group):
            return False
        due = format_duration(group.deadline_s or 0)
        budget.raise_to(group, slots, f"it needs {slots} to meet its deadline, in {due}", firm=True)
        return True

    def _slots_to_meet(self, group: Demand, margin: float) -> int | None:
        """None if there is no deadline to meet, or if no number of slots would."""
        if group.deadline_s is None or not group.steps_left:
            return None
        step_s = group.deadline_s * (1 - margin) / group.steps_left
        slots = timing.slots_for_step_time(group.profile, step_s)
        if slots is None or slots > group.max_slots:
            return None
        return slots and max(slots, group.min_slots)
