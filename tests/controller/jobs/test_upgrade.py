"""The first release's store and spool still work. That release wrote the files in first_release/.

Its controller was killed with six jobs of one tenant, each named for how far it had come.
"""

import asyncio
import fcntl
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from netfold_controller.controller import Controller
from netfold_controller.jobs.launching import JobOptions
from netfold_controller.jobs.runners.local import LocalRunner
from netfold_controller.jobs.runners.logs import LogReader
from netfold_controller.jobs.runners.runner import read_outcome
from netfold_controller.jobs.tenants import hash_token
from netfold_controller.network import Network, SwitchConfig
from netfold_controller.store import Store
from netfold_controller.switches.program import Program
from tests.harness.waiting import eventually

FIRST_RELEASE = Path(__file__).parent / "first_release"


@pytest.fixture
def spool(tmp_path):
    for attempt, files in json.loads((FIRST_RELEASE / "spool.json").read_text()).items():
        folder = tmp_path / "jobs" / attempt
        folder.mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text)
    return tmp_path / "jobs"


@pytest.fixture
def controller(spool, tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as database:
        database.executescript((FIRST_RELEASE / "store.sql").read_text())
    switch = SwitchConfig(address="127.0.0.1", udp_port=1, p4runtime="", slots=1200)
    network = Network(switches={"s1": switch})
    options = JobOptions(LocalRunner(network, seats=3), spool, trust_tenants=True)
    with closing(Store(tmp_path / "store.sqlite")) as store:
        yield Controller(network, Program.shipped(), store, None, options)


def first_attempt(spool, job_id):
    [folder] = spool.glob(f"{job_id}.1.*")
    return folder


def log_of(folder):
    return LogReader(folder).read("rank0", 0, 1000, whole_lines=False)[0]


def advance_until_ended(scheduler, job_id):
    def has_ended():
        asyncio.run(scheduler.advance())
        return scheduler.find(job_id, None).ended_at

    eventually(has_ended, f"the end of job {job_id}")
    return scheduler.find(job_id, None)


def test_the_store_opens_with_its_tenant_jobs_usage_lease_and_policy(controller):
    scheduler = controller.scheduler
    tenant = scheduler.tenants.by_token_hash[hash_token("token-of-vision")]
    assert (tenant.name, tenant.weight, tenant.max_workers, tenant.max_slots) == (
        "vision",
        2,
        8,
        64,
    )
    jobs = [scheduler.find(str(job_id), "vision") for job_id in range(1, 7)]
    assert [(job.spec.name, job.state, job.attempts, job.exit_code) for job in jobs] == [
        ("succeeded", "succeeded", 1, 0),
        ("failed", "failed", 2, 3),
        ("running", "running", 1, None),
        ("uncollected", "running", 1, None),
        ("prepared", "running", 1, None),
        ("waiting", "waiting", 0, None),
    ]
    assert (jobs[2].spec.time_limit_s, jobs[2].spec.steps) == (3600, 100)
    assert log_of(scheduler.folder(jobs[1], attempt=2)) == "broken\n"
    assert scheduler.by_token_hash[hash_token("token-of-job-5")] == "5"
    assert scheduler.usage(None)["vision", "jobs"] == 2
    [group], [lease] = controller.store.groups(), controller.manager.leases.values()
    assert (group.registration.job, lease.group, lease.slots) == ("by hand", group.id, 64)
    assert controller.policy.choice.name == "fair"


def test_every_unfinished_job_carries_on_from_where_it_was(controller, spool):
    scheduler, running = controller.scheduler, first_attempt(spool, 3)
    with (running / "warden.log").open() as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # The release's supervisor holds this lock while it lives.
        assert advance_until_ended(scheduler, "4").exit_code == 42
        for job_id, output in (("5", "prepared 0\n"), ("6", "waiting 0\n")):
            assert advance_until_ended(scheduler, job_id).state == "succeeded"
            assert log_of(first_attempt(spool, job_id)) == output
        assert scheduler.find("3", None).state == "running"
        scheduler.cancel(scheduler.find("3", None))
        asyncio.run(scheduler.advance())
        assert (running / "stop").exists()
    assert advance_until_ended(scheduler, "3").state == "cancelled"
    assert log_of(running) == "training\n"


def test_a_batch_script_that_is_already_queued_in_slurm_still_runs(spool, tmp_path):
    stand_ins = {
        "scontrol": "echo NodeAddr=127.0.0.1",
        "srun": 'while [ "${1#--}" != "$1" ]; do shift; done\n'
        'SLURM_LOCALID=0 SLURMD_NODENAME=localhost exec "$@"',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    folder = first_attempt(spool, 5)
    command = [sys.executable, "-P", "-m", "netfold_controller.jobs.runners.slurm_node", folder]
    subprocess.run(command, env={"PATH": f"{tmp_path}:{os.defpath}"}, check=True)
    assert (read_outcome(folder).state, log_of(folder)) == ("succeeded", "prepared 0\n")
