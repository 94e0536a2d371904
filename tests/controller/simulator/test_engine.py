"""These small cases are worked out by hand.

A link carries 1 Gbit/s of tensor, and 100 slots fill it. A step of four workers sums 1 Gbit. With S
slots that takes 1 / (S/100 + (1 - S/100) * 2/3) seconds: 1.5 with none, 1.2 with 50, 1 with 100.
"""

from collections import Counter
from dataclasses import replace

import pytest

from netfold import timing
from netfold.errors import InputError
from netfold.topology import load_topology
from netfold_controller.memory.policies import Decision, Policy
from netfold_controller.memory.policies.loading import BUILT_IN, PolicyError
from netfold_controller.simulator.scenario import MemorySize, Scenario
from netfold_controller.simulator.study import Study, parse_policy_or_baseline
from netfold_controller.simulator.traces.trace import TraceJob, make_trace

_SCENARIO = Scenario(1e9 / timing.LINK_EFFICIENCY, 512e-6 * (1 - 1e-12), reallocation_s=0)


def job(submit_s=0, steps=1000, workers=4, **fields):
    return TraceJob(submit_s, workers, steps=steps, step_bytes=125e6, **{"compute_s": 0} | fields)


def study_of(*jobs, **changes):
    return Study(make_trace("test", "csv", jobs, Counter()), replace(_SCENARIO, **changes))


def simulate(study, policy, slots=100):
    return study.simulate(parse_policy_or_baseline(policy), study.capacity(MemorySize(slots)))


def times_s(study, policy, slots=100):
    return pytest.approx([o.jct_s for o in simulate(study, policy, slots).run.outcomes], abs=1e-3)


@pytest.fixture
def seen(monkeypatch):
    """The snapshots that the policy `spy` is shown."""
    snapshots = []

    class Spy(Policy):
        def decide(self, snapshot):
            snapshots.append(snapshot)
            return Decision({}, state=len(snapshots))

    monkeypatch.setitem(BUILT_IN, "spy", Spy)
    return snapshots


@pytest.mark.parametrize(
    ("policy", "expected_s"),
    [
        ("ring", [1500, 1500]),
        ("unlimited", [1000, 1000]),
        ("static,shares=2", [1200, 1200]),
        # The second does 400 steps on the ring in 600 s, and the other 600 at the full rate.
        ("fcfs", [1000, 1200]),
        # Each does 400 steps alone, and 600 beside the other at 1.2 s.
        ("fair", [1120, 1120]),
    ],
)
def test_two_jobs_that_overlap_take_the_times_worked_out_by_hand(policy, expected_s):
    assert times_s(study_of(job(), job(400)), policy) == expected_s


def test_the_figures_are_those_worked_out_by_hand():
    jobs = job(deadline_s=900), job(400, deadline_s=1100), job(workers=1, duration_s=9)
    metrics = simulate(study_of(*jobs), "fcfs", 100).metrics
    assert (metrics.jobs, metrics.reallocations) == (2, 1)
    assert (metrics.deadline_misses, metrics.avoidable_misses) == (2, 1)
    assert (metrics.mean_jct_s, metrics.p95_jct_s) == pytest.approx((1100, 1190))
    assert metrics.utilization == pytest.approx(1)
    assert metrics.fairness == pytest.approx((1.5 + 1.25) ** 2 / (2 * (1.5**2 + 1.25**2)))
    # Each holds half of the memory for 1,200 s of the 1,600.
    assert simulate(study_of(*jobs), "static,shares=2").metrics.utilization == pytest.approx(0.75)


def test_a_reallocation_costs_the_job_its_time():
    assert times_s(study_of(job(), job(400), reallocation_s=7), "fcfs") == [1000, 1207]


def test_blocks_collide_in_a_shared_pool():
    # A window is 50 blocks, so a block finds its slot free 100 times in 150.
    step_s = 2 / 3 * 1 + 1 / 3 * 1.5
    study = study_of(job(), job())
    assert times_s(study, "shared") == [1000 * step_s] * 2
    assert simulate(study, "shared").metrics.utilization == pytest.approx(2 / 3)
    assert times_s(study_of(job()), "shared") == [1000]


@pytest.mark.parametrize("policy", [*BUILT_IN, "shared"])
def test_with_no_memory_every_policy_is_the_ring(policy):
    assert times_s(study_of(job(), job(400)), policy, slots=0) == [1500, 1500]


def test_a_percentage_is_of_the_mean_need_while_the_ring_is_busy():
    study = study_of(job(), job(750), job(9000, steps=500), job(workers=2))
    assert study.need_slots == pytest.approx(100 * 3750 / 3000)
    assert study.capacity(MemorySize.parse("80%")) == {"s1": 100}


def test_static_runs_at_its_best_number_of_shares():
    assert simulate(study_of(job(), job(400)), "static").choice.parameters == {"shares": 1}
    # Each of these meets its deadline with a third of the memory, and misses it with none.
    study = study_of(*(job(deadline_s=1290) for _ in range(3)))
    result = simulate(study, "static")
    assert (result.choice.parameters, result.metrics.avoidable_misses) == ({"shares": 3}, 0)


def test_a_duration_is_the_time_on_the_ring_and_the_model_sets_what_can_be_saved():
    traced = TraceJob(0, 8, duration_s=1000, model="VGG-16", batch=64)
    study = Study(make_trace("test", "csv", [traced], Counter()), Scenario(overlap=0))
    compute_s, allreduce_s = (0.008 + 64 * 0.00294) / 8, 138e6 * 32 / (25e9 * 0.94)
    assert times_s(study, "ring") == [1000]
    share = (compute_s + allreduce_s) / (compute_s + 1.75 * allreduce_s)
    assert times_s(study, "unlimited") == [1000 * share]


def test_with_a_topology_jobs_wait_for_hosts_even_behind_one_worker():
    jobs = TraceJob(0, 1, duration_s=300), job(10), job(20), job(workers=5)
    study = study_of(*jobs, topology=load_topology("star:4"))
    assert times_s(study, "fair") == [300, 290 + 1000, 1280 + 1000]
    assert study.left_out == {"more workers than the topology has devices": 1}


def test_a_tree_is_as_slow_as_its_smallest_switch():
    shape = load_topology("leaf-spine:2x2,slots=100")
    small = (replace(s, slots=50) if s.name == "spine1" else s for s in shape.switches)
    study = study_of(job(), topology=replace(shape, switches=tuple(small)))
    (outcome,) = study.simulate(parse_policy_or_baseline("fair"), study.capacity()).run.outcomes
    assert set(outcome.demand.switches) == {"spine1", "leaf1", "leaf2"}
    assert outcome.jct_s == pytest.approx(1200)


def test_a_job_too_wide_for_a_switch_stays_on_the_ring_and_is_noted():
    study = study_of(job(), job(1, workers=128))
    assert times_s(study, "fair") == [1000, 1000 * 2 * 127 / 128]
    assert "1 job: on the ring, as a switch sums at most 64 members, not 128" in study.notes(
        {"": 9}
    )


def test_a_policy_sees_neither_the_future_nor_a_true_length(seen):
    jobs = [job(n * 2000, deadline_s=1600) for n in range(12)]
    simulate(study_of(*jobs, length_error=0.3), "spy")
    assert all(len(snapshot.groups) == 1 for snapshot in seen)
    firsts = [snapshot.groups[0] for snapshot in seen if snapshot.groups[0].age_s == 0]
    assert {round(group.steps_left) for group in firsts} == {700, 1300}
    assert {group.deadline_s for group in firsts} == {1600}
    assert [snapshot.state for snapshot in seen[:3]] == [None, 1, 2]


def test_a_short_job_is_unmeasured_until_its_first_step_is_reported(seen):
    simulate(study_of(job(steps=10)), "spy")
    known = {s.groups[0].age_s: s.groups[0].steps_left is not None for s in seen}
    assert (known[0], known[2], known[2.5]) == (False, False, True)


def test_a_policy_that_breaks_a_limit_stops_the_run_with_the_time(monkeypatch):
    class Greedy(Policy):
        def decide(self, snapshot):
            return Decision({group.id: 100 for group in snapshot.groups})

    monkeypatch.setitem(BUILT_IN, "greedy", Greedy)
    with pytest.raises(PolicyError, match="gave out 200 slots on s1, of 100, 2 min into the trace"):
        simulate(study_of(job(), job(120)), "greedy")


def test_jobs_of_one_or_two_workers_leave_nothing_to_compare():
    with pytest.raises(InputError, match=r"no job could use a switch.*none has three or more"):
        study_of(job(workers=1), job(workers=2))


@pytest.mark.parametrize(
    ("text", "slots"), [("25%", 50), ("64 slots", 64), ("1.25MiB", 1024), ("128000", 100), ("0", 0)]
)
def test_memory_is_a_share_or_slots_or_bytes(text, slots):
    assert MemorySize.parse(text).to_slots(200) == slots


@pytest.mark.parametrize("text", ["4096", "0.5", "-5%", "lots", "", "1e30B"])
def test_memory_that_is_unclear_is_refused(text):
    with pytest.raises(InputError, match="memory"):
        MemorySize.parse(text)


def test_a_tofino_slot_carries_256_bytes_behind_82_of_headers():
    # 100 slots carry 0.2 Gbit/s, and the ring has the rest of the link.
    spare = 1 - 0.2 * 338 / 256 * timing.LINK_EFFICIENCY
    study = study_of(job(), target="tofino")
    assert times_s(study, "ring") == [1500]
    assert times_s(study, "fair") == [1000 / (0.2 + spare * 2 / 3)]
    assert times_s(study, "unlimited") == [1000 * timing.LINK_EFFICIENCY * 338 / 256]


def test_on_tofino_a_job_of_33_ranks_stays_on_the_ring_and_is_noted():
    study = study_of(job(workers=32), job(workers=33), target="tofino")
    fits, too_wide = simulate(study, "fair").run.outcomes
    assert (fits.jct_s < fits.ring_s, too_wide.jct_s) == (True, pytest.approx(too_wide.ring_s))
    assert "1 job: on the ring, as a switch sums at most 32 members, not 33" in study.notes({"": 9})


def test_a_topology_gives_a_chip_no_more_slots_than_it_has():
    shape = load_topology("star:4,slots=60000")
    study = study_of(job(), topology=shape, target="tofino")
    assert set(study.capacity().values()) == {study.scenario.limits.slots}
    assert "all that tofino holds" in study.notes(study.capacity())[-1]
    assert set(study_of(job(), topology=shape).capacity().values()) == {60000}


def test_a_job_that_its_window_holds_back_is_noted():
    assert "by its window" in study_of(job(), round_trip_s=0.1).notes({"": 9})[-1]
    assert "by its window" not in "".join(study_of(job()).notes({"": 9}))


def test_a_job_may_ask_for_as_many_slots_as_the_memory_that_is_tried():
    assert times_s(study_of(job(min_slots=20_000)), "fair", slots=20_000) == [1000]


def test_a_models_backward_pass_hides_all_but_its_last_bucket():
    traced = TraceJob(0, 4, steps=1000, model="VGG-16", batch=4096)
    study = Study(make_trace("test", "csv", [traced], Counter()))
    compute_s, last_bucket_s = (0.008 + 4096 * 0.00294) / 4, 8 * 25 * 2**20 / (25e9 * 0.94)
    assert times_s(study, "ring") == [1000 * (compute_s + 1.5 * last_bucket_s)]
    assert times_s(study, "unlimited") == [1000 * (compute_s + last_bucket_s)]


def test_a_trace_gives_a_measured_jobs_overlap():
    study = study_of(job(overlap_s=1, tail_share=0.2))
    assert times_s(study, "ring") == [1500]
    assert times_s(study, "unlimited") == [1200]


def test_the_gpus_of_a_host_are_one_member_and_two_hosts_gain_nothing():
    study = study_of(
        job(0, workers=32), job(1, workers=16), job(2, workers=8, compute_s=1), gpus_per_host=8
    )
    assert times_s(study, "ring") == [1500, 1000, 1000]
    assert times_s(study, "unlimited") == [1000, 1000, 1000]
    assert study.ring_metrics.jobs == 1


def test_the_ranks_that_a_topology_puts_on_one_host_are_one_member():
    study = study_of(job(workers=8), topology=load_topology("star:4,devices=2"))
    assert times_s(study, "ring") == [1500]


def test_borrowers_run_at_the_speed_that_the_model_gives_them():
    study = study_of(*(job(compute_s=6, name=name) for name in "abc"))
    owner, borrower, _ = simulate(study, "fair").run.outcomes
    profile = owner.demand.profile
    step_s = timing.step_time_s(profile, 100, timing.availability(profile, 100, profile, [profile]))
    assert (owner.jct_s, owner.mean_slots, owner.mean_borrowed_slots) == pytest.approx(
        (7000, 100, 0)
    )
    assert 7000 < borrower.jct_s < 1000 * step_s < 7200
    assert borrower.mean_borrowed_slots > 95


def test_a_chip_that_cannot_share_lends_nothing():
    study = study_of(*(job(compute_s=6) for _ in range(3)), target="tofino")
    assert not any(o.mean_borrowed_slots for o in simulate(study, "fcfs").run.outcomes)


def test_a_tenant_gains_no_memory_by_running_more_jobs():
    jobs = job(tenant="one", name="a"), *(job(tenant="many", name=name) for name in "bc")
    assert simulate(study_of(*jobs), "fair").run.outcomes[0].mean_slots == pytest.approx(50)


def test_a_simulated_job_gets_no_lease_too_small_to_help():
    assert times_s(study_of(job()), "fair", slots=5) == [1500]


def test_delayed_links_add_latency_to_each_path_and_a_lease_never_slows_a_job():
    profile, hop_s = timing.Profile(4, 1e6, 0, 8e6 / timing.LINK_EFFICIENCY, 0.064), 0.01

    def time_s(slots, availability=1):
        return timing.delayed_allreduce_time_s(profile, slots, availability, hop_s)

    # A link carries the tensor in a second, and 100 slots fill it.
    assert [time_s(slots) for slots in (0, 2, 50, 100)] == pytest.approx([1.545, 1.545, 1.32, 1.03])
    assert time_s(100, availability=0.5) == pytest.approx((1.03 + 1.575) / 2)


def test_a_topologys_delays_reach_the_simulated_steps():
    def ring_s(link):
        topology = load_topology(f"star:4,rate=1Gbit/s{link}")
        (outcome,) = simulate(study_of(job(steps=10), topology=topology), "ring").run.outcomes
        return outcome.jct_s

    pieces = 15  # of 8 MiB, in a step
    assert ring_s(",delay=5ms") - ring_s("") == pytest.approx(10 * pieces * 4.5 * 0.01)
