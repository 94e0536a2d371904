import json
import os

import pytest
import transformers

from netfold.errors import NetfoldError
from netfold_lab.benchmarks import allreduce, rank_timer, testbed, train
from netfold_lab.benchmarks.curves import CurvePoint
from netfold_lab.fabrics.delay_line import missing_for_delay
from netfold_lab.fabrics.namespace import missing_programs
from tests.harness.commands import run_netfold


def bench(*arguments):
    result = run_netfold("bench", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_benchmark_times_each_contender_and_draws_them(tmp_path):
    names = ["switch", "ring", "gloo"] + ([] if missing_programs("mpirun", root=False) else ["mpi"])
    link = [] if missing_programs("ip", "tc") else ["--link", "1Gbit"]
    size = ["--size", "5MiB", "--workers", 3, "--repeats", 1, "--plot", tmp_path / "a.svg"]
    size += ["--switch-loss", 0.01]
    result = run_netfold("bench", "allreduce", *size, *link, "--json")
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout)["results"]
    assert [row["contender"] for row in rows] == names
    assert [row["switch_share"] for row in rows[:3]] == [1, 0, None]
    assert rows[0]["retransmits"] > 40  # of 12,000 packets each way
    assert "algorithm bandwidth" in (tmp_path / "a.svg").read_text()


def test_the_benchmark_takes_a_type_and_hosts_with_unequal_ranks():
    if missing := missing_programs("ip", "tc"):
        pytest.skip(f"hosts need {missing}")
    shape = ["--workers", 5, "--ranks-per-host", 2, "--dtype", "bfloat16", "--size", "2MiB"]
    rows = bench("allreduce", *shape, "--repeats", 1, "--contenders", "switch,gloo,gloo-by-host")[
        "results"
    ]
    assert [row["switch_share"] for row in rows] == [1, None, None]
    assert {row["size_bytes"] for row in rows} == {2**21}
    assert all(row["cpu_s_per_byte"] > 0 for row in rows)


def test_a_benchmark_that_cannot_shape_its_links_gives_no_figure():
    result = run_netfold("bench", "allreduce", "--link", "1Gbit", env=os.environ | {"PATH": ""})
    assert (result.returncode, result.stdout) == (1, "")
    assert "install iproute2" in result.stderr


def test_a_benchmark_whose_sums_are_wrong_gives_no_figure():
    timings = rank_timer.RankTimings()
    rank_timer.AllReduceTimer(0, 2, "float32", 0, 1e-5).run(
        100, lambda array: None, lambda: None, timings
    )
    with pytest.raises(NetfoldError, match="lazy got a wrong sum"):
        allreduce.summarize("lazy 400", [timings])


def test_ranks_that_cannot_reach_a_hub_train_a_model_from_it(monkeypatch):
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=256)
    model = transformers.GPT2LMHeadModel(config)
    # Only this process can download.
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", lambda _: model)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    results = train.bench_train(testbed.Testbed(workers=2), "lab/tiny", tokens=8, steps=1)
    size_bytes = sum(parameter.nbytes for parameter in model.parameters())
    assert [result.gradient_bytes for result in results] == [size_bytes] * 2


def test_a_model_that_cannot_be_loaded_is_named(tmp_path):
    result = run_netfold("bench", "train", "--model", tmp_path)
    assert result.returncode == 2
    assert f"netfold: {tmp_path}: Hugging Face says:" in result.stderr


def test_the_codec_is_timed_beside_memcpy():
    result = run_netfold("bench", "codec", "--size", "1MiB", "--repeats", 1, "--json")
    steps = [row["step"] for row in json.loads(result.stdout)["results"]]
    assert (steps[0], steps[-1], len(steps)) == ("memcpy", "decode, 16-bit lanes", 5)


def test_loss_curves_follow_gloos_with_either_lane_width():
    result = run_netfold("bench", "curves", "--workers", 2, "--seeds", 2, "--steps", 5, "--json")
    assert result.returncode == 0, result.stderr
    last = CurvePoint(**json.loads(result.stdout)["points"][-1])
    assert last.largest_gap("switch") < 1e-4
    assert 0 < last.largest_gap("switch-16") < 0.1
    assert not CurvePoint(1, {"gloo": [1, 2], "other": [2, 3]}).within_spread("other")


def test_an_idle_job_is_measured_for_each_process():
    shares = bench("idle", "--duration", "1s")["core_shares"]
    assert list(shares) == ["rank 0", "rank 1", "s1", "controller"]
    assert all(share >= 0 for share in shares.values())


def test_recovery_is_timed_after_the_reallocations_that_were_asked_for():
    figures = bench("recovery", "--reallocations", 20)
    assert figures.pop("reallocations") >= 20
    assert figures.pop("new_groups") <= 10  # Each makes both jobs shrink.
    assert len(figures) == 6
    assert all(time_s > 0 for time_s in figures.values())


def test_the_controller_is_measured_under_every_groups_heartbeats():
    figures = bench("scale", "--groups", 5, "--duration", "2s")
    assert figures["heartbeats"] >= figures["groups"] == 5
    assert figures["controller_peak_bytes"] > 2**24


@pytest.mark.skipif(
    bool(missing_programs("ip", "tc")), reason="shaping links needs root and iproute2"
)
def test_the_model_predicts_a_step_for_each_lease_size():
    figures = bench("model", "--slots", 16, "--slots", 0)
    assert figures["profile"]["step_bytes"] == pytest.approx(2**24, rel=0.5)
    assert [row["slots"] for row in figures["results"]] == [16, 0]
    assert all(row["measured_s"] > 0 < row["predicted_s"] for row in figures["results"])


LACKS = missing_programs("mnexec", "ip", "tc") + missing_for_delay()
with_delay = pytest.mark.skipif(bool(LACKS), reason="; ".join(LACKS))


@with_delay
def test_a_flooded_switch_without_priority_is_timed_beside_the_ring():
    links = ["--link", "100Mbit", "--workers", 3, "--no-priority", "--flood"]
    timed = ["--size", "1MiB", "--repeats", 1, "--contenders", "ring,switch"]
    figures = bench("allreduce", *links, *timed)
    assert (figures["flood"], figures["priority"], len(figures["results"])) == (True, False, 2)


@with_delay
def test_sharing_in_time_is_timed_for_every_case_and_job():
    results = bench("time-sharing", "--size", "1MiB", "--steps", 4)["results"]
    assert len(results) == 3 + 3 + 1 + 2
    assert (results[-1]["job"], results[-1]["switch_share"] > 0) == ("borrower", True)


@with_delay
def test_a_mix_is_run_and_simulated_under_each_policy():
    results = bench("mixes", "--seed", 3, "--length", "1s")["results"]
    assert [row["policy"] for row in results] == ["static", "fcfs", "fair", "jct"]
    assert all(
        r["accuracy"]["real_s"].keys() == r["accuracy"]["simulated_s"].keys() for r in results
    )


def test_every_kind_of_hostile_request_is_answered_beside_an_honest_tenant():
    [result] = bench("isolation", "--attack", "all of those", "--duration", "4s")["attacks"]
    assert (result["without_lease"], "500" in result["hostile_answers"]) == (0, False)
    assert result["hostile_answers"]["422"] > 0 < result["hostile_answers"]["401"]
