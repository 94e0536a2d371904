import csv

import pytest

from netfold.errors import InputError
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.simulator.models import MEASURED
from netfold_controller.simulator.study import Study
from netfold_controller.simulator.traces import load_trace
from tests.public_data import public_data


@pytest.mark.parametrize("name", MEASURED)
def test_a_models_speed_is_within_two_percent_of_the_published_one(name):
    text = public_data(f"a100-throughputs/{name}.csv").read_text()
    rows = list(csv.DictReader(text.splitlines()))
    fitted = [1 / MEASURED[name].compute_s(int(row["global_batch_size"]), 1) for row in rows]
    assert fitted == pytest.approx([float(row["1"]) for row in rows], rel=0.02)


def test_on_cluster_03_deadline_avoids_85_percent_of_the_misses_and_is_no_slower():
    study = Study(load_trace(public_data("itp-traces/cluster03.csv")))
    static, fcfs, fair, deadline = (
        study.simulate(PolicyChoice(name=name), study.capacity()).metrics
        for name in ("static", "fcfs", "fair", "deadline")
    )
    assert deadline.jobs == 1912
    assert deadline.avoidable_misses <= 0.15 * min(m.avoidable_misses for m in (static, fcfs, fair))
    assert deadline.mean_jct_s <= min(0.85 * static.mean_jct_s, fair.mean_jct_s)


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
