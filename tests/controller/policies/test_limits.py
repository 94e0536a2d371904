from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from netfold.timing import Profile
from netfold_controller.memory.policies import Demand, Snapshot
from netfold_controller.memory.policies.loading import BUILT_IN, decide

_TREES = [("a",), ("b",), ("c",), ("top", "a", "b"), ("top", "b", "c"), ("top", "a", "b", "c")]
_SHARE = st.floats(0, 1)
_MOSTLY = st.sampled_from([True, True, True, False])
_PARAMETERS = {
    "shares": st.integers(1, 20),
    "threshold": _SHARE,
    "floor": _SHARE,
    "margin": st.floats(0, 0.5),
    "doubt": _SHARE,
    "learn": st.booleans(),
    "lend": st.booleans(),
}
_PROFILES = st.builds(
    Profile,
    ranks=st.integers(2, 64),
    step_bytes=st.floats(1, 1e10),
    compute_s=st.floats(0, 10),
    link_bps=st.floats(1e6, 4e11),
    round_trip_s=st.floats(1e-6, 1e-2),
    switch_limit_bps=st.sampled_from([float("inf"), 1e8]),
    overlap_s=st.just(0) | st.floats(0, 10),
    tail_share=_SHARE,
)


@st.composite
def _snapshots(draw):
    groups = []
    for number in sorted(draw(st.sets(st.integers(0, 9), max_size=8))):
        min_slots = draw(st.integers(2, 40))
        demand = st.builds(
            Demand,
            id=st.just(str(number)),
            job=st.just("job"),
            switches=st.sampled_from(_TREES),
            profile=_PROFILES,
            slots=st.integers(0, 1200),  # even what it may no longer hold
            min_slots=st.just(min_slots),
            max_slots=st.integers(min_slots, 1024),
            weight=st.floats(1e-6, 1e6),
            age_s=st.floats(0, 1e4),
            deadline_s=st.none() | st.floats(-10, 1e4),
            steps_left=st.none() | st.floats(0, 1e4),
            tenant=st.sampled_from("ab"),
            can_borrow=_MOSTLY,
            can_lend=_MOSTLY,
            borrows_from=st.none() | st.integers(0, 9).map(str),
            min_useful_slots=st.integers(0, min_slots + 20),
        )
        groups.append(draw(demand))
    capacity = {name: draw(st.integers(0, 1500)) for name in ("top", "a", "b", "c")}
    return tuple(groups), capacity


@settings(max_examples=60, deadline=None)
@given(st.fixed_dictionaries(_PARAMETERS), st.lists(_snapshots(), min_size=1, max_size=2))
def test_no_built_in_policy_ever_breaks_a_limit_on_trees_of_switches(parameters, snapshots):
    for kind in BUILT_IN.values():  # drawing costs far more than deciding
        _check(kind(**{field: parameters[field] for field in kind.model_fields}), snapshots)


def _check(policy, snapshots):
    state = None
    for groups, capacity in snapshots:
        decision = policy.decide(Snapshot(groups, capacity, state))
        assert decision == decide(policy, "checked", Snapshot(groups, capacity, state))
        state, used = decision.state, Counter()
        for group in groups:
            slots = decision.slots[group.id]
            assert type(slots) is int
            assert slots == 0 or group.smallest_lease <= slots <= group.max_slots
            assert decision.reasons[group.id]
            used.update(dict.fromkeys(group.switches, slots))
        assert all(used[switch] <= capacity[switch] for switch in capacity)
