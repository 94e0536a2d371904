from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import netfold
from netfold_lab.load import SyntheticJob, run_steps
from tests.collective.test_steps import progress_at
from tests.harness.groups import team

COLLECTIVES = ["reduce_scatter", "all_gather", "reduce", "broadcast", "all_reduce"]
pytestmark = pytest.mark.usefixtures("cluster")


def reports_of(load):
    with team(3) as ranks, ThreadPoolExecutor(3) as pool:
        return [*pool.map(partial(run_steps, load), ranks.groups)]


def test_a_step_runs_each_of_its_collectives():
    reports = reports_of(SyntheticJob(40_000, steps=3, collectives=COLLECTIVES))
    assert len({report["digest"] for report in reports}) == 1
    assert {each["switch_bytes"] + each["ring_bytes"] for each in reports} == {3 * 5 * 40_000}


@pytest.mark.parametrize("name", COLLECTIVES)
def test_a_job_of_one_collective_reports_its_steps(name, cluster):
    load = SyntheticJob(40_000, steps=3, collectives=[name])
    with team(3, job=name) as ranks, ThreadPoolExecutor(3) as pool:
        [*pool.map(partial(run_steps, load), ranks.groups)]
        assert progress_at(cluster, name, steps=3)


@pytest.mark.parametrize("name", COLLECTIVES)
def test_a_collective_that_does_nothing_is_a_wrong_sum(name, monkeypatch):
    monkeypatch.setattr(netfold.Group, name, lambda *_: None)
    with pytest.raises(netfold.NetfoldError, match=f"a wrong sum in step 0, from {name}"):
        reports_of(SyntheticJob(40_000, steps=1, collectives=[name]))
