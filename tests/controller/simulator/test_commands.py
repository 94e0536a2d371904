import csv
import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.simulator.traces import load_trace
from netfold_controller.switches.targets import preset_limits
from tests.harness.commands import netfold_command, run_netfold
from tests.harness.in_process import call_netfold, output
from tests.harness.jobs import submit, summing

_EXAMPLES = Path(__file__).parents[3] / "examples"
_SAMPLE = _EXAMPLES / "traces" / "sample.csv"
_TOFINO = preset_limits("tofino")
_FIGURES = {"jobs", "mean_jct_s", "p95_jct_s", "deadline_misses", "avoidable_misses"}
_FIGURES |= {"utilization", "fairness", "reallocations"}


@pytest.fixture
def trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = _SAMPLE.read_text().splitlines()[:41]
    (tmp_path / "<i>.csv").write_text("\n".join([*lines, "=cmd(),9,4,60,,,", "cpu,9,0,60,,,"]))
    return "<i>.csv"


def run_json(*arguments):
    return output(*arguments, "--json")


def test_the_sample_is_what_the_generator_makes(tmp_path):
    assert call_netfold("generate", tmp_path / "made.csv").returncode == 0
    assert (tmp_path / "made.csv").read_text() == _SAMPLE.read_text()


def test_the_json_the_csv_and_the_page_agree_and_are_the_same_each_time(trace):
    command = "simulate", trace, "--length-error", "30%", "--sweep", "25%,50%"
    report = run_json(*command, "--csv", "jobs.csv", "--html", "report.html")
    assert report == json.loads(run_netfold(*command, "--json").stdout)  # with other hashes
    assert all(figures.keys() >= _FIGURES for figures in report["policies"].values())
    assert "1 row left out: no GPU" in report["notes"]
    assert any("1 job: no model that is known" in note for note in report["notes"])

    rows = list(csv.DictReader(Path("jobs.csv").read_text().splitlines()))
    assert len(rows) == 41
    assert "'=cmd()" in {row["job"] for row in rows}
    for name, figures in report["policies"].items():
        times_s = [float(row[f"{name}.jct_s"]) for row in rows if int(row["workers"]) > 2]
        assert sum(times_s) / len(times_s) == pytest.approx(figures["mean_jct_s"])
        assert report["curves"][name][1]["mean_jct_s"] == figures["mean_jct_s"]

    page = Path("report.html").read_text()
    assert page.count("<svg") == 4
    assert "<i>" not in page
    assert not re.search(r'<script|(src|href)="(?!#)', page)


def test_the_table_notes_what_was_left_out(trace):
    table = output("simulate", trace, "--policy", "Ring")
    assert re.search(r"^ring .* 1\.000 ", table, re.MULTILINE)
    assert "note: 1 row left out: no GPU" in table


def test_a_report_marks_its_references_and_ends_with_what_to_choose(trace):
    table = output("simulate", trace, "--html", "report.html", "--sweep", "")
    figures = run_json("simulate", trace)
    references = [name for name, one in figures["policies"].items() if one["is_reference"]]
    assert references == re.findall(r"^(\w+) \(reference\)", table, re.MULTILINE)
    assert references == ["ring", "shared", "unlimited"]
    assert f"static,shares={figures['policies']['static']['parameters']['shares']} " in table
    misses = {n: one["avoidable_misses"] for n, one in figures["policies"].items()}
    assert misses[figures["best_policy"]] == min(misses[n] for n in misses.keys() - references)
    assert figures["advice"][0].startswith(f"Choose {figures['best_policy']}, ")
    assert table.endswith("\n".join(figures["advice"]) + "\n")
    page = Path("report.html").read_text()
    assert "shared (reference)" in page
    assert f"Choose {figures['best_policy']}, " in page.rpartition("<h2>What to choose</h2>")[2]


def test_with_no_memory_the_report_chooses_no_policy(trace):
    advice = run_json("simulate", trace, "--policy", "fair", "--memory", "0")["advice"]
    assert "no policy that was run is clearly better than the ring" in advice[0]


def test_the_slots_that_each_job_held_and_borrowed_are_in_the_csv_and_the_json(trace):
    command = "simulate", trace, "--policy", "fcfs", "--link", "100Gbit/s", "--csv", "jobs.csv"
    held = run_json(*command)["policies"]["fcfs"]["held"]
    rows = {row["job"]: row for row in csv.DictReader(Path("jobs.csv").read_text().splitlines())}
    for key in ("mean_slots", "mean_borrowed_slots"):
        assert any(job[key] for job in held)
        assert all(float(rows[j["job"].replace("=", "'=")][f"fcfs.{key}"]) == j[key] for j in held)


def test_with_eight_gpus_a_host_the_figures_cover_only_jobs_of_more_than_sixteen():
    report = run_json("simulate", _SAMPLE, "--policy", "ring", "--gpus-per-host", 8)
    wide = sum(job.workers > 16 for job in load_trace(_SAMPLE).jobs)
    assert (report["policies"]["ring"]["jobs"], report["scenario"]["gpus_per_host"]) == (wide, 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simulate", "--csv", "<i>.csv"], "that is the trace"),
        (["simulate", "--length-error", "30"], "write it as 30%"),
        (["simulate", "--target", "tofino2"], "did you mean 'tofino'?"),
        (["simulate", "--target", "tofino", "--memory", "1GiB"], "tofino holds at most"),
        (["simulate", "--target", "misses=5"], "`netfold tune --goal`"),
        (["tune", "--target", "tofino", "--target", "v1model"], "give one"),
        (["tune", "--policy", "fair,threshold=0.1,lend=true"], "nothing to search"),
        (["simulate", "--overlap", "2"], "--overlap: '2' is not a share"),
        (["tune", "--gpus-per-host", "8", "--topology", "star:4"], "devices=8"),
    ],
)
def test_a_bad_option_exits_with_2_and_one_line(trace, arguments, message):
    done = call_netfold(*arguments, trace)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


def test_an_interrupted_search_resumes_and_the_controller_loads_its_file(trace, service):
    policy = f"{_EXAMPLES / 'policy.py'}:ShortestFirst"
    search = "tune", trace, "--policy", policy, "--objective", "jct", "--objective", "fairness"
    command = netfold_command(*search, "--trials", "10000")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        assert first.stderr.readline().startswith("trial 1/10000: portion=1")
        first.send_signal(signal.SIGINT)
        trials = int(re.search(r"stopped after (\d+) trials", first.stderr.read())[1])
    assert first.returncode in (130, -signal.SIGINT)  # a shell shows both as 130

    second = call_netfold(*search, "--trials", str(trials + 3), "--json")
    assert re.match(r"resuming after \d+ trials", second.stderr)
    assert "trial 1/" not in second.stderr
    winner = json.loads(second.stdout)["winner"]
    assert PolicyChoice.parse("tuned.yaml").parameters == winner["parameters"]

    with service.for_commands():
        before = output("policy").strip()
        try:
            assert run_json("policy", "tuned.yaml")["parameters"] == winner["parameters"]
        finally:
            assert output("policy", before) == f"{before}\n"


def test_a_live_controllers_history_is_a_trace_as_csv_and_as_json(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client = service.tenant()
    client.wait(submit(client, summing(tmp_path, steps=30), workers=3, steps=30))
    with service.for_commands(client):
        Path("history.json").write_text(json.dumps(run_json("history", "--csv", "history.csv")))
    (job,) = load_trace("history.csv").jobs
    assert (job,) == load_trace("history.json").jobs
    assert (job.workers, job.steps, job.step_bytes) == (3, 30, 2**16)
    report = run_json("simulate", "history.json", "--policy", "ring")
    ring_step_s = job.compute_s + 4 / 3 * 8 * 2**16 / (0.94 * job.link_bps)
    assert report["policies"]["ring"]["mean_jct_s"] == pytest.approx(30 * ring_step_s, rel=1e-4)


def test_the_minimum_memory_meets_its_goal_and_a_little_less_does_not(trace):
    found = run_json("tune", trace, "--policy", "fair", "--goal", "mean_jct=85%")
    enough, too_little = found["enough"]["slots"], found["too_little"]["slots"]
    assert 0.99 * enough - 1 <= too_little < enough
    sizes = f"{too_little}slots,{enough}slots"
    check = run_json("simulate", trace, "--policy", "fair", "--policy", "ring", "--sweep", sizes)
    less, more = (point["mean_jct_s"] for point in check["curves"]["fair"])
    assert less > 0.85 * check["policies"]["ring"]["mean_jct_s"] >= more


def test_with_tofino_sizes_are_in_its_slots_and_the_default_is_all_of_them(trace):
    command, most = ("simulate", trace, "--policy", "fair", "--target", "Tofino"), _TOFINO.slots
    report = run_json(*command, "--sweep", "64KiB,9999%")
    assert report["scenario"]["target"] == "tofino"
    assert (report["memory"]["slots"], report["memory"]["bytes"]) == (most, most * 256)
    assert [point["slots"] for point in report["curves"]["fair"]] == [256, most]
    assert "256 slots (64 KiB)" in output(*command, "--memory", "64KiB")


def test_tune_takes_a_target_and_beside_it_a_goal_by_its_other_name(trace):
    found = run_json("tune", trace, "--target", "mean_jct=99%", "--target", "tofino")
    assert found["memory"]["bytes"] == 256 * found["enough"]["slots"] > 0
