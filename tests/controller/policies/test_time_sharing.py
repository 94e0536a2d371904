"""A light job communicates for a fifth of each step on the ring: 1.5 s, after 6 s of compute."""

import random
from dataclasses import replace

import pytest

from netfold import timing
from netfold_controller.memory.policies import Budget, Decision, Policy, Snapshot, share_in_time
from netfold_controller.memory.policies.loading import PolicyError, decide
from tests.controller.policies.demands import decision_of, group

_SHARING = ["fcfs", "fair", "jct", "edf", "deadline"]


def light(name, compute_s=6, **fields):
    return group(name, compute_s, **{"can_borrow": True, "can_lend": True} | fields)


def applied(decision, groups):
    return [
        replace(g, slots=decision.slots[g.id], borrows_from=decision.borrows.get(g.id))
        for g in groups
    ]


def step_times_s(decision, groups):
    profiles, times_s = {g.id: g.profile for g in groups}, {}
    for id_, profile in profiles.items():
        owner, share = decision.borrows.get(id_, id_), 1
        if owner != id_:
            others = [profiles[b] for b, o in decision.borrows.items() if o == owner and b != id_]
            share = timing.availability(profile, decision.slots[owner], profiles[owner], others)
        times_s[id_] = timing.step_time_s(profile, decision.slots[owner], share)
    return times_s


@pytest.mark.parametrize("policy", _SHARING)
def test_three_light_jobs_with_memory_for_one_share_one_full_region(policy):
    decision = decision_of(policy, 100, *map(light, "abc"))
    assert decision.slots == {"a": 100, "b": 0, "c": 0}
    assert decision.borrows == {"b": "a", "c": "a"}
    assert decision.reasons["b"].startswith("it borrows a region that should be free for 7")


@pytest.mark.parametrize("policy", ["static", *(f"{name},lend=false" for name in _SHARING)])
def test_static_never_lends_and_the_others_can_be_told_not_to(policy):
    assert not decision_of(policy, 100, *map(light, "abc")).borrows


def test_a_budget_lends_only_when_it_is_asked_to():
    budget = Budget(Snapshot(tuple(map(light, "abc")), {"s1": 100}))
    budget.raise_to(budget.groups[0], 100, "first")
    budget.spread_the_rest()
    assert not budget.decision().borrows


def test_six_light_jobs_with_memory_for_two_make_two_equal_pools():
    decision = decision_of("fair", 200, *map(light, "abcdef"))
    assert sorted(decision.slots.values()) == [0, 0, 0, 0, 100, 100]
    owners = sorted(decision.borrows.values())
    assert owners[0] == owners[1] != owners[2] == owners[3]


@pytest.mark.parametrize("field", ["can_borrow", "can_lend"])
def test_workers_and_targets_that_cannot_share_keep_their_own_leases(field):
    decision = decision_of("fair", 99, *(light(name, **{field: False}) for name in "abc"))
    assert (list(decision.slots.values()), decision.borrows) == ([33, 33, 33], {})


def test_a_region_that_is_seldom_free_is_not_lent():
    assert not decision_of("fcfs", 100, light("busy", compute_s=0.2), light("b")).borrows


def test_a_borrower_that_never_pauses_is_not_let_in_beside_another():
    groups = light("a"), light("b"), light("nonstop", compute_s=0)
    assert decision_of("fcfs", 100, *groups).borrows == {"b": "a"}


def test_a_job_borrows_the_region_that_is_free_the_most():
    groups = light("busy", compute_s=2), light("quiet", compute_s=20), light("late")
    assert decision_of("fcfs", 200, *groups).borrows == {"late": "quiet"}


def test_a_job_borrows_only_a_region_that_is_on_all_of_its_switches():
    groups = light("a"), light("wide", switches=("s1", "s2")), light("narrow")
    assert decision_of("fcfs", {"s1": 100, "s2": 100}, *groups).borrows == {"narrow": "a"}


@pytest.mark.parametrize("policy", ["fair", "jct", "edf", "deadline"])
def test_slots_are_never_pooled_across_tenants(policy):
    decision = decision_of(policy, 99, *(light(name, tenant=name) for name in "abc"))
    assert (list(decision.slots.values()), decision.borrows) == ([33, 33, 33], {})


def test_a_job_with_no_slots_may_borrow_from_another_tenant():
    groups = light("a", tenant="one"), light("b", tenant="two")
    assert decision_of("fcfs", 100, *groups).borrows == {"b": "a"}


def test_slots_that_a_deadline_needs_are_not_given_up():
    due = light("due", deadline_s=730, steps_left=100)
    decision = decision_of("deadline,margin=0", 100, light("a", slots=100), light("b"), due)
    assert timing.step_time_s(due.profile, decision.slots["due"]) <= 7.3


@pytest.mark.parametrize("policy", ["fcfs", "fair", "jct,floor=0"])
def test_sharing_makes_no_job_slower_in_random_mixes(policy):
    rng, lent = random.Random(0), 0
    for _ in range(60):
        groups = [
            light(str(n), rng.uniform(0, 12), ranks=rng.randint(3, 9), tenant=rng.choice("ab"))
            for n in range(rng.randint(2, 9))
        ]
        capacity = rng.randint(50, 400)
        shared = decision_of(policy, capacity, *groups)
        alone_s = step_times_s(decision_of(f"{policy},lend=false", capacity, *groups), groups)
        assert all(s <= alone_s[id_] + 1e-9 for id_, s in step_times_s(shared, groups).items())
        lent += len(shared.borrows)
    assert lent > 60


@pytest.mark.parametrize("policy", _SHARING)
@pytest.mark.parametrize(("jobs", "capacity"), [(3, 100), (7, 200), (5, 250)])
def test_noisy_profiles_change_neither_owners_nor_borrowers(policy, jobs, capacity):
    rng, groups, loans = random.Random(0), [light(str(n)) for n in range(jobs)], []
    for _ in range(30):
        groups = [
            replace(g, profile=replace(g.profile, compute_s=rng.uniform(5.7, 6.3))) for g in groups
        ]
        decision = decision_of(policy, capacity, *groups)
        groups = applied(decision, groups)
        loans.append(decision.borrows)
    assert loans[-1]
    assert all(later == loans[-1] for later in loans[3:])


def test_a_users_policy_lends_by_hand_and_a_loan_that_does_not_fit_is_ignored():
    a, b, old, greedy = light("a"), light("b"), group("old"), light("greedy", min_slots=80)
    budget = Budget(Snapshot((a, b, old, greedy), {"s1": 100}))
    assert not budget.lend(b, a, "too early")
    budget.raise_to(a, 60, "first")
    assert [budget.lend(g, a, "asked") for g in (b, old, greedy, a)] == [True, False, False, False]
    budget.spread_the_rest()
    decision = budget.decision()
    assert (decision.borrows, decision.slots["b"], decision.reasons["b"]) == (
        {"b": "a"},
        0,
        "asked",
    )


def test_the_threshold_never_shrinks_a_region_below_what_a_borrower_needs():
    a, b = light("a", slots=90), light("b", min_slots=95)
    budget = Budget(Snapshot((a, b), {"s1": 100}))
    budget.raise_to(a, 100, "first")
    assert list(share_in_time(budget)) == ["b"]
    assert budget.decision(threshold=0.2).slots["a"] == 100


def decide_as(decision, *groups):
    class Fixed(Policy):
        def decide(self, snapshot):
            return decision

    return decide(Fixed(), "mine", Snapshot(groups, {"s1": 100, "s2": 100}))


@pytest.mark.parametrize(
    ("slots", "owner", "borrower", "message"),
    [
        ({"a": 50, "b": 50}, {}, {}, "it has slots of its own"),
        ({}, {}, {}, "that group has no slots"),
        ({"a": 50}, {}, {"can_borrow": False}, "it cannot borrow"),
        ({"a": 50}, {"can_lend": False}, {}, "that group cannot lend"),
        ({"a": 50}, {}, {"switches": ("s1", "s2")}, "that region is not on all of its switches"),
        ({"a": 50}, {}, {"min_slots": 60}, "it needs 60 slots, and that region has 50"),
    ],
)
def test_a_loan_that_breaks_a_limit_is_refused_with_the_cause(slots, owner, borrower, message):
    with pytest.raises(PolicyError, match=f"let job 'b' borrow from job 'a', but {message}"):
        decide_as(Decision(slots, borrows={"b": "a"}), light("a", **owner), light("b", **borrower))


def test_a_loan_from_an_unknown_group_is_refused():
    with pytest.raises(PolicyError, match="'nobody' in `borrows`, which is no group's id"):
        decide_as(Decision({}, borrows={"b": "nobody"}), light("b"))


@pytest.mark.parametrize(("slots", "most"), [(4, 3), (100, 16)])
def test_a_region_takes_only_so_many_borrowers(slots, most):
    borrowers = [light(str(n)) for n in range(most + 1)]
    loans = {g.id: "a" for g in borrowers}
    with pytest.raises(PolicyError, match=f"to {most + 1} groups; it can take {most}"):
        decide_as(Decision({"a": slots}, borrows=loans), light("a"), *borrowers)
    del loans["0"]
    assert decide_as(Decision({"a": slots}, borrows=loans), light("a"), *borrowers).borrows == loans


@pytest.mark.parametrize("policy", ["static,shares=20", *_SHARING])
def test_no_built_in_policy_grants_a_lease_too_small_to_help(policy):
    groups = [group(str(n), compute_s=n, min_useful_slots=6, age_s=n) for n in range(20)]
    assert not any(0 < slots < 6 for slots in decision_of(policy, 103, *groups).slots.values())


def test_a_users_policy_may_still_grant_a_lease_too_small_to_help():
    assert decide_as(Decision({"a": 2}), light("a", min_useful_slots=6)).slots == {"a": 2}
