"""Against a real slurmctld, with two nodes of three CPUs. n1 has one GPU, and n2 three."""

import asyncio
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from netfold.errors import InputError
from netfold.jobs.spec import JobSpec
from netfold_controller.jobs.runners import slurm as slurm_runner
from netfold_controller.jobs.runners.launch_spec import LaunchSpec
from netfold_controller.jobs.runners.runner import Attempt
from netfold_controller.jobs.runners.slurm import SlurmRunner
from netfold_controller.jobs.runners.slurm_node import tasks_on_each_node
from tests.harness.jobs import first_line, lines, running_service, submit, summing
from tests.harness.processes import is_alive
from tests.harness.waiting import eventually


@pytest.fixture(scope="module")
def _slurm_service(tmp_path_factory):
    if not os.environ.get("TEST_SLURM_CONF"):
        pytest.skip("no Slurm was started for the tests; as root, run `. .ci/services` first")
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as shared:
        patch.setenv("SLURM_CONF", os.environ["TEST_SLURM_CONF"])
        Path(shared).chmod(0o711)
        home, spool = tmp_path_factory.mktemp("slurm"), Path(shared) / "spool"
        with running_service(home, runner="slurm", spool=spool) as running:
            yield running


@pytest.fixture
def slurm(_slurm_service):
    yield _slurm_service
    _slurm_service.clear()


def squeue(column, name):
    command = ["squeue", "--noheader", "--states=all", f"--name={name}", f"--format={column}"]
    return subprocess.check_output(command, text=True).splitlines()


def test_slurms_compressed_task_counts_are_expanded():
    assert tasks_on_each_node("2(x3),10,1") == [2, 2, 2, 10, 1]


def test_torchrun_starts_ranks_on_two_nodes_and_they_sum_in_the_switch(slurm, tmp_path):
    client, name = slurm.tenant(), "$(touch x) `id` #SBATCH %j \"'"
    command = f"echo $SLURMD_NODENAME; exec {shlex.join(summing(tmp_path, steps=10))}"
    job_id = submit(client, command, name=name, workers=4, launcher=None)
    assert client.wait(job_id)["state"] == "succeeded"
    nodes, results = zip(*(lines(client, job_id, rank=rank) for rank in range(4)), strict=True)
    assert sorted(nodes) == list(nodes)
    assert set(nodes) == {"n1", "n2"}
    assert all(json.loads(result)["switch_bytes"] for result in results)
    assert squeue("%j", name)[-1] == name


def test_ranks_go_to_the_hosts_that_the_job_names_and_a_crash_ends_them_all(slurm, tmp_path):
    command = "echo $SLURMD_NODENAME $$; touch $RANK; [ $RANK = 2 ] || exec sleep 999"
    command += "; until [ -e 0 -a -e 1 ]; do sleep 0.05; done; exit 9"
    job_id = submit(slurm.operator, command, workers=3, hosts=["n2", "n2", "n1"], folder=tmp_path)
    job = slurm.operator.wait(job_id)
    assert (job["exit_code"], job["reason"]) == (9, "rank 2 exited with 9")
    nodes, pids = zip(*map(str.split, lines(slurm.operator, job_id)), strict=True)
    assert nodes == ("n2", "n2", "n1")
    assert not any(map(is_alive, pids))


def test_slurm_queues_and_jobs_outlive_the_controller_until_they_are_cancelled(slurm, tmp_path):
    client = slurm.tenant()
    whole = submit(client, "echo $$; exec sleep 999", workers=6)
    pid = first_line(client, whole)
    waiting, limited = (
        submit(client, "sleep 999", name=tmp_path.name, time_limit=0.5) for _ in range(2)
    )
    eventually(lambda: "is pending" in client.job(limited)["reason"])
    slurm.cluster.kill("controller")
    assert (client.job(whole)["state"], client.job(waiting)["state"]) == ("running", "waiting")
    client.cancel(waiting)
    assert client.wait(waiting)["started_at"] is None
    client.cancel(whole)
    assert (client.wait(whole)["state"], is_alive(pid)) == ("cancelled", False)
    assert client.wait(limited)["state"] == "timed_out"


def test_a_job_that_slurm_could_never_run_is_refused_at_once(slurm):
    with pytest.raises(InputError, match="Slurm refuses it"):
        submit(slurm.operator, "true", workers=7)
    assert slurm.operator.dry_run(name="a", command="true", workers=6)["hosts"] == ["n[1-2]"]


def test_under_slurm_a_command_runs_as_its_tenants_account_or_not_at_all(slurm):
    client = slurm.tenant(account="nobody")
    as_nobody = {"user": "nobody", "group": "nogroup", "extra_groups": []}
    if subprocess.run(["test", "-x", sys.executable], check=False, **as_nobody).returncode:
        with pytest.raises(InputError, match="the account nobody cannot reach"):
            submit(client, "id -un")
    else:
        assert first_line(client, submit(client, "id -un")) == "nobody"


def test_a_plain_sbatch_script_with_a_tenants_token_gets_switch_memory(slurm, tmp_path):
    client = slurm.tenant()
    rank = f"RANK=$SLURM_PROCID WORLD_SIZE=2 exec {shlex.join(summing(tmp_path, steps=10))}"
    script = f"#!/bin/sh\n#SBATCH --ntasks=2 --output=out\nsrun sh -c {shlex.quote(rank)}\n"
    settings = {"NETFOLD_CONTROLLER": slurm.cluster.url, "NETFOLD_TOKEN": client.token}
    options = {"env": os.environ | settings, "cwd": tmp_path, "text": True}
    subprocess.run(["sbatch", "--quiet"], input=script, check=True, **options)
    output = tmp_path / "out"
    eventually(lambda: output.exists() and output.read_text().count("}\n") == 2, "both ranks")
    assert all(json.loads(line)["switch_bytes"] for line in output.read_text().splitlines())


def test_ranks_go_where_the_gpus_are_and_each_sees_all_of_its_nodes(slurm):
    command = "echo $SLURMD_NODENAME $LOCAL_RANK $CUDA_VISIBLE_DEVICES"
    job_id = submit(slurm.operator, command, workers=4, gpus=1)
    assert slurm.operator.wait(job_id)["state"] == "succeeded"
    assert lines(slurm.operator, job_id) == ["n1 0 0", "n2 0 0,1,2", "n2 1 0,1,2", "n2 2 0,1,2"]


@pytest.fixture
def wrappers(tmp_path, monkeypatch):
    """Slurm's commands log their calls, and fail with the text of a file `NAME.error`, once."""
    if not os.environ.get("TEST_SLURM_CONF"):
        pytest.skip("no Slurm was started for the tests; as root, run `. .ci/services` first")
    (folder := tmp_path / "bin").mkdir()
    for name in ("sbatch", "squeue", "srun", "scontrol"):
        (folder / name).write_text(
            f'#!/bin/sh\necho "$*" >>{folder}/{name}.calls\n'
            f'case "$*" in *--test-only*|*hostnames*) ;; *) if [ -e {folder}/{name}.error ]; then\n'
            f"cat {folder}/{name}.error >&2; rm {folder}/{name}.error; exit 1; fi;; esac\n"
            f'exec {shutil.which(name)} "$@"\n'
        )
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_CONF", os.environ["TEST_SLURM_CONF"])
    return folder


def test_a_rate_limit_or_a_controller_in_standby_only_delays_a_job(wrappers, home):
    errors = {
        "sbatch": "Batch job submission failed: Rate limit exceeded, please retry later",
        "squeue": "error: Controller is in standby mode, try a different controller",
        "srun": "Unable to create step for job 7: Slurm backup controller in standby mode",
    }
    for name, message in errors.items():
        (wrappers / f"{name}.error").write_text(message)
    with running_service(home, runner="slurm") as service:
        job = service.operator.wait(submit(service.operator, "echo once"))
        assert (job["state"], lines(service.operator, job["id"])) == ("succeeded", ["once"])
    assert not list(wrappers.glob("*.error"))


def test_slurm_is_asked_about_one_account_and_ever_more_rarely(wrappers, tmp_path, monkeypatch):
    runner, now_s = SlurmRunner(tmp_path, ["--hold"]), 0
    monkeypatch.setattr(slurm_runner, "time", SimpleNamespace(monotonic=lambda: now_s))
    spec = JobSpec(name="held", command="true", workers=1)
    runner.prepare(tmp_path / "1.1.a", LaunchSpec(["true"], "/", {}, []))

    def calls_after(stopping):
        [status] = asyncio.run(runner.advance([Attempt(tmp_path / "1.1.a", spec, None, stopping)]))
        return status, (wrappers / "squeue.calls").read_text().splitlines()

    for now_s in range(300):  # noqa: B007 (the clock reads it)
        status, calls = calls_after(stopping=False)
    assert "is pending" in status.pending_reason
    assert len(calls) < 20
    assert all(f"--user={os.geteuid()} " in call for call in calls)
    assert len(calls_after(stopping=True)[1]) == len(calls) + 1, "news is not kept waiting"
