"""A memory policy of your own: the jobs that are nearest to done go first. From this folder:

netfold simulate traces/sample.csv --policy policy.py:ShortestFirst
netfold tune traces/sample.csv --policy policy.py:ShortestFirst --objective jct
netfold policy tuned.yaml
"""

import math

from pydantic import Field

from netfold import timing
from netfold_controller.memory.policies import (
    Budget,
    Decision,
    Demand,
    Policy,
    Snapshot,
    share_in_time,
)


def time_left_s(group: Demand) -> float:
    if group.steps_left is None:  # It has not been measured yet, or it declared no length.
        return math.inf
    return group.steps_left * timing.step_time_s(group.profile, 0)


class ShortestFirst(Policy):
    # The fields are the parameters. `netfold tune` searches each between its bounds.
    portion: float = Field(default=1, ge=0.1, le=1, description="The share of its need a job gets.")
    threshold: float = Field(default=0.2, ge=0, le=1)

    def decide(self, snapshot: Snapshot) -> Decision:
        budget = Budget(snapshot)  # It enforces every limit, so a policy only sets the order.
        for group in sorted(snapshot.groups, key=time_left_s):
            budget.raise_to(group, self.portion * group.full_rate_slots, "it is nearest to done")
        budget.spread_the_rest()
        share_in_time(budget, self.threshold)  # The other jobs borrow regions that are idle.
        return budget.decision(self.threshold)
