import csv

import pytest

from netfold.errors import InputError
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.simulator.models import MEASURED
from netfold_controller.simulator.scenario import Scenario
from netfold_controller.simulator.study import Study
from netfold_controller.simulator.traces import load_trace
from tests.public_data import public_data


@pytest.mark.parametrize("name", MEASURED)
def test_a_models_speed_is_within_two_percent_of_the_published_one(name):
    text = public_data(f"a100-throughputs/{name}.csv").read_text()
    rows = list(csv.DictReader(text.splitlines()))
    fitted = [1 / MEASURED[name].compute_s(int(row["global_batch_size"]), 1) for row in rows]
    assert fitted == pytest.approx([float(row["1"]) for row in rows], rel=0.02)


def run_on_cluster_03(policies, **changes):
    study = Study(load_trace(public_data("itp-traces/cluster03.csv")), Scenario(**changes))
    return [study.simulate(PolicyChoice(name=name), study.capacity()).metrics for name in policies]


def test_with_lengths_10_percent_wrong_deadline_has_at_most_60_percent_of_edfs_misses():
    edf, deadline, shared = run_on_cluster_03(["edf", "deadline", "shared"], length_error=0.1)
    assert deadline.jobs == 1912
    assert deadline.avoidable_misses <= 0.6 * edf.avoidable_misses
    assert deadline.mean_jct_s <= min(edf.mean_jct_s, shared.mean_jct_s)


def test_with_exact_lengths_deadline_is_no_worse_than_edf():
    edf, deadline = run_on_cluster_03(["edf", "deadline"])
    assert deadline.avoidable_misses <= edf.avoidable_misses
    assert deadline.mean_jct_s <= edf.mean_jct_s


def test_on_hosts_of_eight_gpus_only_41_jobs_of_cluster_03_could_use_a_switch():
    assert run_on_cluster_03(["ring"], gpus_per_host=8)[0].jobs == 41


def test_cluster_09_has_no_job_that_could_use_a_switch():
    with pytest.raises(InputError, match=r"no job could use a switch.*11,134 jobs"):
        Study(load_trace(public_data("itp-traces/cluster09.csv")))


def test_a_philly_trace_is_read_whole_and_its_gaps_are_noted():
    study = Study(load_trace(public_data("philly-traces/2869ce.trace")))
    notes = " ".join(study.notes(study.capacity()))
    assert (len(study.jobs), study.left_out) == (533, {})
    assert "no duration" in notes
    assert "no deadline" in notes
    assert "no model that is known" not in notes
