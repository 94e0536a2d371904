import json

import pytest

from netfold_controller.memory.policies.loading import BUILT_IN
from tests.docs.pages import ROOT
from tests.harness.in_process import call_netfold, output
from tests.public_data import public_data

_EXPERIMENT = """
topology: star:4
link: {rate: 4Mbit/s}
slots: 96
jobs: [{name: only, load: {size: 128KiB, steps: 10, compute: 1s}}]
"""


def write_results(folder, completion_s):
    (folder / "experiment.yaml").write_text(_EXPERIMENT)
    row = {"run": 1, "job": "only", "began_s": 2, "completion_s": completion_s}
    (folder / "results.json").write_text(json.dumps({"jobs": [row]}))
    (run := folder / "runs" / "001").mkdir(parents=True)
    (run / "timeline.json").write_text('{"jobs": [{"name": "only", "deadline_s": null}]}')


def test_every_built_in_policy_is_timed():
    command = "bench", "policies", "--groups", 5, "--repeats", 1
    assert [result["policy"] for result in output(*command, "--json")["results"]] == [*BUILT_IN]
    assert "for 5 groups" in output(*command)


def test_the_simulator_is_timed_at_each_size():
    command = "bench", "simulator-speed", "--jobs", 10, "--jobs", 20
    assert [result["jobs"] for result in output(*command, "--json")["results"]] == [10, 20]
    assert "processor time" in output(*command)


def test_a_public_trace_gives_the_figures_on_its_page():
    command = "bench", "public-traces", "--data", public_data(""), "--case", "itp-01"
    (result,) = output(*command, "--json")["results"]
    assert (result["jobs"], result["slots"]) == (54, 393)
    assert result["policies"]["deadline"]["avoidable_misses"] == 4
    printed = output(*command).splitlines()[-1]
    page = (ROOT / "docs/benchmarks/policies.md").read_text()
    assert printed.split() in [line.replace("|", " ").split() for line in page.splitlines()]


def test_a_labs_results_are_set_beside_their_simulation(tmp_path):
    write_results(tmp_path, completion_s=13)
    (result,) = output("bench", "simulator-accuracy", tmp_path, "--json")["results"]
    assert result["real_s"] == {"only": 13}
    step_s = 1 + 8 * 2**17 / (0.94 * 4e6)
    assert result["simulated_s"] == {"only": pytest.approx(10 * step_s, rel=0.02)}
    assert "13.00 s" in output("bench", "simulator-accuracy", tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["public-traces"], "--data or NETFOLD_DATA"),
        (["public-traces", "--data", "."], "cluster02.csv: there is no such trace"),
        (["public-traces", "--data", ".", "--case", "itp-3"], "did you mean 'itp-03'?"),
        (["simulator-accuracy", "absent"], "results.json: cannot read it"),
        (["simulator-accuracy", "."], "job 'only' did not finish in run 1"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NETFOLD_DATA", raising=False)
    write_results(tmp_path, completion_s=None)
    done = call_netfold("bench", *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
