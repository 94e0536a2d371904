import json
import sys
from collections import Counter

import pytest

from netfold_controller.processes import spawn, stop
from netfold_lab.experiments import audit
from netfold_lab.experiments.plan import plan_runs
from netfold_lab.experiments.record import ResourceSample
from tests.harness.commands import run_netfold
from tests.harness.groups import team
from tests.harness.waiting import eventually

CHURN = """
topology: star:4
churn: {for: 9s, job_every: 2s, kill_every: 3s, load: {size: 64KiB, steps: 40, compute: 100ms}}
"""


def test_churn_is_drawn_from_the_seed_and_kills_each_kind_of_process(tmp_path):
    def drawn(seed):
        (tmp_path / "e.yaml").write_text(CHURN.replace("9s", "9m") + f"seed: {seed}")
        return plan_runs(tmp_path / "e.yaml", {})[0].spec

    spec = drawn(1)
    assert spec.faults == drawn(1).faults != drawn(2).faults
    assert 250 < len(spec.jobs) < 290
    assert {fault.kill.partition("-")[0] for fault in spec.faults} == {"s1", "controller", "churn"}


def test_churn_may_put_several_ranks_on_a_host(tmp_path):
    def most_on_a_host(text):
        (tmp_path / "e.yaml").write_text(text.replace("9s", "9m"))
        [run] = plan_runs(tmp_path / "e.yaml", {})
        return {max(Counter(run.hosts_of(job)).values()) for job in run.spec.jobs}

    assert most_on_a_host(CHURN) == {1}
    assert most_on_a_host(CHURN.replace("{for", "{most_ranks_per_host: 3, for")) == {1, 2, 3}


def test_a_short_churn_leaves_no_finding(tmp_path):
    (tmp_path / "e.yaml").write_text(CHURN + "seed: 1")
    result = run_netfold("lab", "e.yaml", "--json", cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    found = json.loads(result.stdout)
    assert found["findings"] == []
    assert "finished" in {job["outcome"] for job in found["jobs"]}
    run = plan_runs(tmp_path / "e.yaml", {})[0]
    assert {job.lane_bits for job in run.spec.jobs} == {16, 32}
    assert run.spec.faults


def test_the_audit_finds_a_held_slot_and_a_stray_process(own_cluster):
    cluster = own_cluster(slots=64)
    eventually(lambda: audit.leftovers(cluster, timeout_s=0) == [], "a clean cluster")
    stray = spawn([sys.executable, "-c", "import time; time.sleep(99)"], env=cluster.environment)
    try:
        with team(2):
            planted = ["64 slots of s1 are still held", f"process {stray.pid} was left behind"]
            eventually(lambda: audit.leftovers(cluster, timeout_s=0) == planted, "both findings")
    finally:
        stop([stray])


@pytest.mark.parametrize(
    ("bytes_per_second", "descriptors_per_second", "found"),
    [(0, 0, []), (20_000, 0, ["s1 grew from"]), (0, 0.02, ["s1 went from"])],
)
def test_the_audit_reports_a_rising_minimum_and_ignores_peaks(
    bytes_per_second, descriptors_per_second, found
):
    samples = [
        ResourceSample(
            at_s,
            10**8 * peak + bytes_per_second * at_s,
            20 * peak + int(descriptors_per_second * at_s),
        )
        for at_s in range(0, 1800, 5)
        for peak in [2 if at_s > 900 and at_s % 20 else 1]
    ]
    assert [finding[:12] for finding in audit.growth({"s1": samples})] == found
