"""These policies share out memory without modelling how fast each job runs."""

from typing import Annotated

from pydantic import Field

from netfold.files import Fraction
from netfold_controller.memory.policies.budget import Budget
from netfold_controller.memory.policies.policy import Decision, Policy, Snapshot
from netfold_controller.memory.policies.time_sharing import share_in_time

Threshold = Annotated[
    Fraction, Field(description="A lease is not replaced for a smaller relative change.")
]
Lend = Annotated[bool, Field(description="Jobs may borrow a region while its owner computes.")]


class Static(Policy):
    """Cuts each switch into equal shares. A job takes one, or waits for one."""

    shares: int = Field(default=4, ge=1, le=16384)

    def decide(self, snapshot: Snapshot) -> Decision:
        budget = Budget(snapshot)
        left = dict.fromkeys(snapshot.capacity, self.shares)
        # Groups that hold a share go first, so that they keep it.
        for group in sorted(snapshot.groups, key=lambda group: not group.slots):
            share = min(snapshot.capacity[switch] for switch in group.switches) // self.shares
            if not all(left[switch] for switch in group.switches):
                continue
            if budget.raise_to(group, share, f"one of {self.shares} equal shares"):
                for switch in group.switches:
                    left[switch] -= 1
        return budget.decision()


class Fcfs(Policy):
    """Gives each job what it needs for the full rate, in the order in which they came."""

    threshold: Threshold = 0.2
    lend: Lend = True

    def decide(self, snapshot: Snapshot) -> Decision:
        budget = Budget(snapshot)
        for group in snapshot.groups:
            budget.raise_to(group, group.full_rate_slots, "first come, first served")
        budget.spread_the_rest()
        if self.lend:
            share_in_time(budget, self.threshold)
        return budget.decision(self.threshold)


class Fair(Policy):
    """Shares by weighted max-min fairness, so what a job cannot use goes to the others."""

    threshold: Threshold = 0.2
    lend: Lend = True

    def decide(self, snapshot: Snapshot) -> Decision:
        budget = Budget(snapshot)
        budget.fill(snapshot.groups, lambda group: group.full_rate_slots, "its fair share")
        budget.spread_the_rest()
        if self.lend:
            share_in_time(budget, self.threshold)
        return budget.decision(self.threshold)
