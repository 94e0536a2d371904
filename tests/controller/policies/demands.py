"""Groups whose numbers are easy to work with by hand."""

from netfold import timing
from netfold_controller.memory.policies import Demand, Snapshot
from netfold_controller.memory.policies.loading import PolicyChoice, decide

# 1 Gbit/s of tensor, which takes 100 slots. A step's all-reduce takes 1 s, or 1.5 s on the ring.
_LINK_BPS, _STEP_BYTES = 1e9 / timing.LINK_EFFICIENCY, 125e6
_ROUND_TRIP_S = 99.999 * 8 * timing.SLOT_BYTES / 2e9


def group(name, compute_s=0.0, ranks=4, switches=("s1",), age_s=60, **fields):
    profile = timing.Profile(ranks, _STEP_BYTES, compute_s, _LINK_BPS, _ROUND_TRIP_S)
    return Demand(name, name, switches, profile, age_s=age_s, **fields)


def decision_of(policy, capacity, *groups, state=None):
    capacity = capacity if isinstance(capacity, dict) else {"s1": capacity}
    return decide(PolicyChoice.parse(policy).load(), policy, Snapshot(groups, capacity, state))


def slots_of(policy, capacity, *groups):
    slots = decision_of(policy, capacity, *groups).slots
    return [slots.get(group.id, 0) for group in groups]
