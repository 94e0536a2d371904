"""Memory policies divide switch memory between jobs. docs/policies.md shows how to write one."""

from netfold_controller.memory.policies.budget import Budget
from netfold_controller.memory.policies.policy import Decision, Demand, Policy, Snapshot
from netfold_controller.memory.policies.time_sharing import share_in_time

__all__ = ["Budget", "Decision", "Demand", "Policy", "Snapshot", "share_in_time"]
