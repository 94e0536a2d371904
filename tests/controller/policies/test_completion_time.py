from dataclasses import replace

import pytest

from netfold import timing
from tests.controller.policies.demands import decision_of, group, slots_of


def due(name, step_s, steps=100, **fields):
    """It meets its deadline if a step takes `step_s`: 1.5 on the ring, and 1 at best."""
    return group(name, deadline_s=step_s * steps, steps_left=steps, **fields)


def test_jct_prefers_the_job_that_communicates_most():
    assert slots_of("jct,floor=0", 100, group("thinks", compute_s=9), group("talks")) == [0, 100]


def test_jct_prefers_more_ranks_and_two_gain_nothing():
    groups = group("two", ranks=2), group("three", ranks=3), group("many", ranks=16)
    assert slots_of("jct,floor=0", 200, *groups) == [0, 100, 100]
    assert slots_of("jct,floor=0", 100, *groups) == [0, 0, 100]


def test_jct_counts_a_weight_as_so_many_jobs():
    assert slots_of("jct,floor=0", 100, group("a"), group("b", weight=3)) == [0, 100]


def test_jct_keeps_a_floor_for_every_job():
    assert slots_of("jct,floor=0.2", 100, group("thinks", compute_s=9), group("talks")) == [10, 90]


def test_floors_do_not_use_up_memory_that_holds_few_leases():
    groups = group("thinks", compute_s=9, min_slots=60), group("talks", min_slots=60)
    assert slots_of("jct", 100, *groups) == [0, 100]


def test_jct_moves_slots_only_for_a_clear_gain():
    holder, rival = group("holder", compute_s=0.05, slots=100), group("rival")
    assert slots_of("jct,floor=0,threshold=0.2", 100, holder, rival) == [100, 0]
    assert slots_of("jct,floor=0,threshold=0", 100, holder, rival)[1] > 50


def test_deadline_gives_the_fewest_slots_that_meet_it_and_the_rest_save_time():
    slow = due("slow", 10.21, compute_s=9)
    given, rest = slots_of("deadline,floor=0,margin=0", 100, slow, group("talks"))
    assert (given, rest) == (48, 52)
    assert timing.step_time_s(slow.profile, 48) <= 10.21 < timing.step_time_s(slow.profile, 47)


@pytest.mark.parametrize("step_s", [9.9, 12, -1], ids=["hopeless", "safe", "past"])
def test_deadline_spends_nothing_where_it_changes_nothing(step_s):
    groups = due("slow", step_s, compute_s=9), group("talks")
    assert slots_of("deadline,floor=0", 100, *groups) == [0, 100]


def test_deadline_saves_two_cheap_jobs_rather_than_one_costly_one():
    groups = due("costly", 1.01), due("cheap", 1.21), due("also", 1.21)
    costly, *cheap = slots_of("deadline,floor=0,margin=0", 100, *groups)
    assert costly <= 4
    assert min(cheap) >= 48


def test_deadline_keeps_a_margin_only_if_there_is_memory_for_it():
    first, second = due("first", 10.21, compute_s=9), due("second", 10.21, compute_s=9)
    assert slots_of("deadline,floor=0", 100, first, group("talks")) == [100, 0]
    assert min(slots_of("deadline,floor=0", 110, first, second)) >= 48


def test_the_threshold_never_costs_a_deadline():
    groups = due("slow", 10.21, compute_s=9, slots=45), group("talks", slots=55)
    assert slots_of("deadline,floor=0,margin=0,threshold=0.5", 100, *groups) == [48, 52]


def test_deadline_says_why():
    reasons = decision_of("deadline,margin=0", 48, due("slow", 1.21)).reasons
    assert reasons["slow"] == "it needs 48 to meet its deadline, in 2.02 min"


@pytest.mark.parametrize("policy", ["fair", "jct", "deadline"])
def test_a_newcomer_gets_slots_at_once_though_deadlines_want_them_all(policy):
    assert slots_of(policy, 100, due("old", 1.0001, slots=100), group("new", age_s=0))[1] >= 2


def test_doubt_covers_a_job_that_may_be_longer_than_it_says():
    groups = due("slow", 12, compute_s=9), group("talks")
    assert slots_of("deadline,floor=0,doubt=0.3", 100, *groups) == [100, 0]


@pytest.mark.parametrize(("policy", "lasted_s", "slots"), [
    ("deadline,floor=0", 1500, 0),
    ("deadline,floor=0", 2000, 100),
    ("deadline,floor=0,learn=false", 2000, 0),
])  # fmt: skip
def test_doubt_is_learned_from_jobs_that_outlast_their_length(policy, lasted_s, slots):
    others = [group(f"other{n}", age_s=0, steps_left=1000) for n in range(5)]
    state = decision_of(policy, 0, group("talks", age_s=0), *others).state
    groups = group("talks", age_s=lasted_s), due("slow", 12, compute_s=9)
    assert decision_of(policy, 100, *groups, state=state).slots["slow"] == slots


def test_a_floor_too_small_to_help_is_not_rounded_up():
    groups = group("thinks", compute_s=9, min_useful_slots=6), group("talks")
    assert slots_of("jct,floor=0.1", 100, *groups) == [0, 100]


def test_jct_spends_little_where_overlap_hides_the_all_reduce():
    hidden = group("hidden")
    hidden = replace(hidden, profile=replace(hidden.profile, overlap_s=2, tail_share=0))
    assert slots_of("jct,floor=0", 100, hidden, group("thinks", compute_s=9)) == [0, 100]


def test_edf_gives_the_earliest_deadline_its_full_rate():
    groups = due("late", 1.2, steps=200), due("early", 1.4), group("talks", ranks=16)
    assert slots_of("edf,floor=0", 100, *groups) == [0, 100, 0]


@pytest.mark.parametrize("step_s", [0.9, 3], ids=["hopeless", "safe"])
def test_edf_passes_over_a_job_that_slots_cannot_save_or_that_needs_none(step_s):
    assert slots_of("edf,floor=0", 100, due("early", step_s), due("late", 1.2, 900)) == [0, 100]


def test_edf_passes_over_a_job_that_the_slots_left_cannot_save():
    groups = due("first", 1.1), due("costly", 1.1, steps=200), due("cheap", 1.3, steps=300)
    assert slots_of("edf,floor=0", 150, *groups) == [100, 0, 50]


def test_edf_keeps_the_share_of_a_tenant_without_deadlines():
    assert slots_of("edf", 100, due("due", 1.3, tenant="a"), group("b", tenant="b")) == [50, 50]


def test_deadline_plans_with_the_slots_that_the_switch_has_and_not_the_full_rate():
    groups = due("slow", 11, compute_s=9), group("talks")
    assert slots_of("deadline,floor=0,doubt=0.3", 70, *groups) == [70, 0]


def test_deadline_leaves_time_for_a_reallocation_even_when_memory_is_short():
    groups = [due(name, 10.21, compute_s=9) for name in ("first", "second")]
    slots = max(slots_of("deadline,floor=0,lend=false", 96, *groups))
    assert 100 * timing.step_time_s(groups[0].profile, slots) <= 1021 - 2
