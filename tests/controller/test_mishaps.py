"""What can happen to the controller's machine, its disk, its clock and its switches."""

import asyncio
import os
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import psutil
import pytest

from netfold.errors import InputError
from netfold.jobs import Client
from netfold_controller import store as store_module
from netfold_controller.memory.manager import EXPIRY_S
from netfold_controller.network import read_network
from netfold_controller.processes import spawn, stop
from netfold_controller.store import Store, back_up
from netfold_controller.switches.connection import SwitchError, connect
from netfold_controller.switches.election import Candidate
from netfold_controller.switches.program import Program
from tests.harness.commands import netfold_command
from tests.harness.jobs import BEAT, first_line, running_service, submit
from tests.harness.waiting import eventually

SET_DATE = """
import pathlib, time
true_time = time.time
time.time = lambda: true_time() + float(pathlib.Path(__file__).with_name("step").read_text())
"""


def lease_of(client):
    return eventually(lambda: client.request("PUT", "/v1/groups/g", BEAT)["lease"], "a lease")["id"]


def events(service):
    return [event["text"] for event in service.operator.request("GET", "/v1/overview")["decisions"]]


def test_leases_stand_when_the_controller_stalls(home):
    with running_service(home) as service:
        lease = lease_of(service.operator)
        service.cluster.send_signal("controller", signal.SIGSTOP)
        time.sleep(EXPIRY_S + 1)
        service.cluster.send_signal("controller", signal.SIGCONT)
        eventually(lambda: any("stalled" in text for text in events(service)))
        assert lease_of(service.operator) == lease
        assert not any("is down" in text for text in events(service))


def test_deadlines_follow_the_date_and_durations_do_not(home, tmp_path, monkeypatch):
    def set_date(step_s):
        (tmp_path / "draft").write_text(str(step_s))
        (tmp_path / "draft").rename(tmp_path / "step")

    (tmp_path / "sitecustomize.py").write_text(SET_DATE)
    set_date(0)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with running_service(home) as service:
        client = service.tenant()
        lease, job_id = lease_of(client), submit(client, "echo; sleep 999")
        first_line(client, job_id)
        for step_s in (-86400, 86400):
            set_date(step_s)
            ahead, behind = (
                datetime.fromtimestamp(time.time() + step_s + s, UTC) for s in (3600, -3600)
            )
            submit(client, "true", deadline=ahead)
            with pytest.raises(InputError, match="1 h in the past"):
                submit(client, "true", deadline=behind)
            client.wait(submit(client, "sleep 1.2"))  # Every loop has now seen the new date.
            assert lease_of(client) == lease
        client.cancel(job_id)
        job, [usage] = client.wait(job_id), client.request("GET", "/v1/usage")["tenants"]
        assert 0 < job["ended_at"] - job["started_at"] < 600
        assert 0 < usage["worker_s"] < 600
        assert 0 < usage["slot_s"] < 600 * 1200


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]).returncode:
        pytest.skip("only root can mount a small file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


def test_on_a_full_disk_a_job_succeeds_once_and_others_can_be_cancelled(small_disk, tmp_path):
    with running_service(small_disk / "home", seats=2) as service:
        client = service.operator
        command = "echo x | tee -a ran; until [ -e go ]; do sleep 0.05; done"
        ends = submit(client, command, folder=tmp_path, retries=2)
        running, waiting = submit(client, "echo; sleep 999"), submit(client, "true", workers=2)
        for job_id in (ends, running):
            first_line(client, job_id)
        fill(small_disk)
        body = {"name": "late", "command": "true", "workers": 1}
        assert service.raw("POST", "/v1/jobs", service.token, body)[0] == 507
        assert client.cancel(waiting)["state"] == "cancelled"
        fill(small_disk)
        (tmp_path / "go").touch()
        assert client.wait(ends)["state"] == "succeeded"
        fill(small_disk)
        service.cluster.kill("controller")
        client.cancel(running)
        assert client.wait(running)["state"] == "cancelled"
        assert [client.job(job_id)["state"] for job_id in (ends, waiting)] == [
            "succeeded",
            "cancelled",
        ]
        assert (tmp_path / "ran").read_text() == "x\n"


def test_a_frozen_switch_is_a_named_problem_until_it_thaws(home):
    with running_service(home) as service:
        lease = lease_of(service.operator)
        service.cluster.send_signal("s1", signal.SIGSTOP)
        [problem] = eventually(
            lambda: lease_of(service.operator) and service.cluster.status()["problems"]
        )
        assert problem.startswith("switch s1 at ")
        assert problem.endswith("it has stopped answering")
        service.cluster.send_signal("s1", signal.SIGCONT)
        eventually(lambda: not service.cluster.status()["problems"])
        assert lease_of(service.operator) == lease


def test_a_controller_takes_its_switch_from_its_own_dead_stream_and_from_no_other(own_cluster):
    cluster = own_cluster()
    cluster.kill("controller", down_s=999)
    config, program = read_network(cluster.home / "network.json").switches["s1"], Program.shipped()
    with closing(Store(cluster.home / "store.sqlite")) as store:
        identity = int(store.setting("election_identity"))

    async def hold_as_before_a_power_cut():
        before = Candidate(identity)
        with pytest.raises(SwitchError, match="another controller took it"):  # noqa: PT012
            async with connect("s1", config, program, before):
                cluster.restart_now("controller")
                await asyncio.sleep(60)
        await asyncio.to_thread(cluster.wait_until_ready)
        for rival in (before, Candidate(identity + 1)):
            with pytest.raises(SwitchError, match="another controller holds it"):
                async with connect("s1", config, program, rival):
                    pass

    asyncio.run(hold_as_before_a_power_cut())
    assert cluster.status()["problems"] == []


@contextmanager
def netfold_up(*options):
    with spawn(netfold_command("up", *options), signal.SIGTERM, stdout=subprocess.PIPE) as process:
        try:
            with Client() as client:
                client.greeting = process.stdout.readline().decode()
                yield client
        finally:
            stop([process], grace_s=30)


def test_a_restart_or_a_restore_keeps_the_policy_and_repeats_no_job_id(home, tmp_path):
    def restore():
        for file in home.glob("store.sqlite*"):
            file.unlink()
        shutil.copy(tmp_path / "backup", home / "store.sqlite")

    with netfold_up("--policy=fcfs", "--seats=1") as client:
        back_up(home / "store.sqlite", tmp_path / "backup")
        ids = [submit(client, "sleep 999") for _ in range(3)]
    restore()
    with netfold_up() as client:
        assert "with policy fcfs" in client.greeting
        ids.append(submit(client, "true"))
    restore()
    shutil.rmtree(home / "jobs")
    with netfold_up() as client:
        ids.append(submit(client, "true"))
    assert ids == ["1", "2", "3", "4", "1000001"]


@pytest.fixture
def on_nfs(tmp_path, monkeypatch):
    """The mount table says so. The files stay on the local disk."""
    mounts = [
        *psutil.disk_partitions(all=True),
        SimpleNamespace(mountpoint=str(tmp_path), fstype="nfs4"),
    ]
    return lambda: monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)


def test_on_nfs_the_store_uses_no_shared_memory(on_nfs, tmp_path):
    with closing(Store(path := tmp_path / "store.sqlite")) as store:
        store.save_setting("made", "locally")
    on_nfs()
    with closing(Store(path)) as store:
        store.save_setting("then", "moved")
        back_up(path, tmp_path / "backup")
        assert not {"store.sqlite-shm", "store.sqlite-wal"} & set(os.listdir(tmp_path))  # noqa: PTH208
    with closing(Store(tmp_path / "backup")) as copy:
        assert (copy.setting("made"), copy.setting("then")) == ("locally", "moved")


def test_on_nfs_without_locks_the_store_is_refused_with_that_reason(on_nfs, tmp_path, monkeypatch):
    def no_locks(*_, **__):
        raise sqlite3.OperationalError("disk I/O error")

    on_nfs()
    monkeypatch.setattr(store_module.sqlite3, "connect", no_locks)
    with pytest.raises(InputError, match=r"network file system \(nfs4\).*NETFOLD_HOME") as refusal:
        Store(tmp_path / "store.sqlite")
    assert "backup" not in str(refusal.value)
