import itertools
import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netfold_controller.jobs.placement import HostCapacity, HostPool, choose_gpus
from netfold_controller.jobs.queue import BACKFILL_WINDOW_S, Queue, QueuedJob, TenantShare

RACKS = HostPool(
    {
        f"{rack}{n}": HostCapacity(seats=2, gpus=2, switch_path=(rack, pod, "core"))
        for rack, pod in {"a": "east", "b": "west", "c": "east"}.items()
        for n in (1, 2)
    }
)


def one_host(seats, **shares):
    return Queue(HostPool({"h": HostCapacity(seats)}), shares)


def test_a_job_starts_whole_or_not_at_all():
    queue = one_host(4)
    queue.add(QueuedJob("1", "a", 3))
    queue.add(QueuedJob("2", "a", 2))
    assert queue.schedule(0) == {"1": ("h",) * 3}
    assert queue.why_waiting("2") == "it is next, once 2 seats are free"


def test_seats_follow_the_weights_however_many_jobs_a_tenant_has():
    queue, ids = (
        one_host(12, a=TenantShare(3), b=TenantShare(2), c=TenantShare(1)),
        itertools.count(),
    )
    for tenant, jobs in {"c": 900, "b": 400, "a": 600}.items():
        for _ in range(jobs):
            queue.add(QueuedJob(str(next(ids)), tenant, 1, time_limit_s=60))
    ran = Counter()
    for now_at in range(0, 3600, 60):
        for job_id in queue.schedule(now_at):
            ran[queue.running[job_id].request.tenant] += 1
        for job_id in list(queue.running):
            queue.remove(job_id, now_at + 60)
    assert [ran[tenant] for tenant in "abc"] == pytest.approx([360, 240, 120], rel=0.1)


def test_a_newcomer_goes_before_a_tenant_that_has_had_the_cluster():
    queue = one_host(4)
    for job_id in "123":
        queue.add(QueuedJob(job_id, "hog", 4))
    queue.schedule(0)
    queue.add(QueuedJob("4", "new", 4, submitted_at=5))
    queue.remove("1", 10)
    assert list(queue.schedule(10)) == ["4"]


def test_use_from_before_a_restart_still_counts():
    queue = one_host(1)
    queue.add_past_usage("hog", 1, started_at=0, ended_at=100)
    queue.add(QueuedJob("1", "hog", 1, submitted_at=0))
    queue.add(QueuedJob("2", "new", 1, submitted_at=1))
    assert list(queue.schedule(100)) == ["2"]


def test_priority_orders_a_tenants_own_jobs_and_no_others():
    queue = one_host(1)
    queue.add(QueuedJob("other", "b", 1, submitted_at=0))
    queue.add(QueuedJob("low", "a", 1, submitted_at=1))
    queue.add(QueuedJob("high", "a", 1, priority=9, submitted_at=2))
    order = []
    for now_at in (10, 20, 30):
        order += queue.schedule(now_at)
        queue.remove(order[-1], now_at + 10)
    assert order == ["other", "high", "low"]


@pytest.mark.parametrize(("limit_s", "starts"), [(100, True), (101, False), (math.inf, False)])
def test_a_small_job_goes_first_only_if_it_cannot_delay_the_large_one(limit_s, starts):
    queue = one_host(4)
    queue.add(QueuedJob("running", "a", 2, time_limit_s=100))
    queue.add(QueuedJob("large", "a", 4, submitted_at=1))
    queue.add(QueuedJob("small", "a", 2, submitted_at=2, time_limit_s=limit_s))
    assert ("small" in queue.schedule(0)) == starts


def test_seats_that_the_large_job_will_not_need_are_free_for_any_job():
    queue = one_host(6)
    for at, (job_id, workers) in enumerate({"running": 3, "large": 5, "one": 1, "two": 1}.items()):
        limit_s = 100 if job_id == "running" else math.inf
        queue.add(QueuedJob(job_id, "a", workers, submitted_at=at, time_limit_s=limit_s))
    assert list(queue.schedule(5)) == ["running", "one"]


@pytest.mark.parametrize("limit_s", [30, math.inf])
def test_no_stream_of_small_jobs_starves_a_large_one(limit_s):
    queue, ends = one_host(8, small=TenantShare(weight=100)), {}
    queue.add(QueuedJob("for ever", "large", 2))
    for now_at in range(0, int(BACKFILL_WINDOW_S), 10):
        for job_id in [job_id for job_id in ends if ends[job_id] == now_at]:
            queue.remove(job_id, now_at)
        queue.add(QueuedJob(str(now_at), "small", 1, submitted_at=now_at, time_limit_s=limit_s))
        if now_at == 100:
            queue.add(QueuedJob("large", "large", 6, submitted_at=now_at))
        if "large" in (starts := queue.schedule(now_at)):
            break
        ends |= {job_id: now_at + 30 for job_id in starts if job_id != "for ever"}
    assert now_at == 130


def test_behind_a_job_with_no_time_limit_short_jobs_go_first_only_for_a_while():
    queue = one_host(4)
    queue.add(QueuedJob("no limit", "a", 2))
    queue.add(QueuedJob("large", "a", 4, submitted_at=1))
    for job_id, now_at, starts in (("early", 10, True), ("late", BACKFILL_WINDOW_S, False)):
        queue.add(QueuedJob(job_id, "a", 1, submitted_at=now_at, time_limit_s=60))
        assert (job_id in queue.schedule(now_at)) == starts


def test_a_quota_holds_a_tenant_back_and_lets_others_by():
    queue = one_host(8, a=TenantShare(max_workers=3))
    for at, (job_id, tenant, workers) in enumerate(
        [("1", "a", 2), ("2", "a", 2), ("3", "a", 1), ("4", "b", 4)]
    ):
        queue.add(QueuedJob(job_id, tenant, workers, submitted_at=at))
    assert set(queue.schedule(5)) == {"1", "4"}
    assert queue.why_waiting("2") == "its tenant runs 2 workers of a quota of 3"
    assert "job 2 is ahead of it" in queue.why_waiting("3")


def placed(workers, taken=(), free_slots=None):
    queue = Queue(RACKS)
    queue.mark_running(QueuedJob("taken", "a", len(taken)), tuple(taken), 0)
    queue.add(QueuedJob("1", "a", workers))
    return queue.schedule(0, free_slots)["1"]


def test_a_job_goes_under_one_switch_if_one_holds_it():
    assert placed(4, taken=["a1", "c2"]) == ("b1", "b1", "b2", "b2")


def test_a_job_too_large_for_a_rack_stays_in_one_pod():
    assert {host[0] for host in placed(6, taken=["c1"])} == {"a", "c"}


def test_of_equal_choices_the_switch_with_free_memory_wins():
    assert placed(2, free_slots={"a": 10, "b": 0, "c": 500}) == ("c1", "c1")


def test_no_two_jobs_are_given_one_gpu():
    site = HostPool({"a": HostCapacity(8, gpus=8), "b": HostCapacity(8, gpus=8)})
    chosen = choose_gpus(site, ["a", "a", "b"], 2, [{"a": [0]}, {"a": [2], "b": [1]}])
    assert chosen == {"a": [1, 3, 4, 5], "b": [0, 2]}


def test_a_forecast_changes_nothing_and_goes_by_time_limits():
    queue = one_host(4)
    queue.add(QueuedJob("1", "a", 4, time_limit_s=50))
    queue.add(QueuedJob("2", "a", 4, submitted_at=1, time_limit_s=70))
    queue.schedule(0)
    *_, forecast = queue.forecast(QueuedJob("3", "a", 1, submitted_at=2), 10)
    assert forecast.start_at == 120
    assert (list(queue.running), list(queue.waiting)) == (["1"], ["2"])


@settings(max_examples=60, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from("xyz"), st.integers(1, 12), st.integers(0, 2), st.integers(1, 9)),
        max_size=25,
    )
)
def test_every_job_that_can_fit_runs_and_no_host_or_quota_is_overfilled(jobs):
    queue, accepted, ran = Queue(RACKS, {"x": TenantShare(max_workers=5)}), set(), set()
    for now_at in range(len(jobs) * 10 + 1):
        for job_id in [id_ for id_, job in queue.running.items() if job.ends_by_at <= now_at]:
            queue.remove(job_id, now_at)
        for tenant, workers, gpus, limit_s in jobs[now_at : now_at + 1]:
            request = QueuedJob(str(now_at), tenant, workers, gpus, 0, now_at, limit_s)
            if not queue.refusal(request):
                queue.add(request)
                accepted.add(request.id)
        ran |= queue.schedule(now_at).keys()
        running = queue.running.values()
        for host in RACKS.hosts:
            assert sum(job.hosts.count(host) * job.request.gpus for job in running) <= 2
            assert sum(job.hosts.count(host) for job in running) <= 2
        assert all(len(job.hosts) == job.request.workers for job in running)
        assert sum(len(job.hosts) for job in running if job.request.tenant == "x") <= 5
    assert ran == accepted
