import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from scapy.utils import rdpcap

from netfold.topology import load_topology
from netfold_controller.processes import spawn, stop
from netfold_lab.fabrics.namespace import missing_programs
from netfold_lab.scapy_layer import KINDS, Netfold
from tests.harness.commands import netfold_command, run_netfold
from tests.harness.processes import alive, descendants
from tests.harness.waiting import eventually

LACKS = missing_programs("mnexec", "ip", "nft", "ethtool", "tcpdump")
in_mininet = pytest.mark.skipif(bool(LACKS), reason="; ".join(LACKS))

FAULTS = """
topology: leaf-spine:2x2
link: {rate: 50Mbit/s}
capture: [h1]
jobs:
  - {name: "=<b>$x$", hosts: [h1, h3, h2, h4], load: {size: 64kB, steps: 150, compute: 40ms}}
  - {name: doomed, hosts: [h3, h4], load: {size: 1kB, steps: 100000, compute: 20ms}}
  - {name: script, workers: 2, command: "python -c 'import os; print(os.environ[\\"RANK\\"])'"}
faults:
  # Loss can hold up the ranks' rendezvous for any time, so it lasts until they have summed.
  - {at: 0s, loss: 2%, link: [h1, LEAF]}
  - {at: 4s, cut: [h1, LEAF], for: 1s}
  - {at: 7s, kill: doomed, rank: 1}
  - {at: 7s, kill: doomed, rank: 0}
"""
ENDLESS = """
topology: star:2
jobs: [{name: job, load: {size: 1kB, steps: 1, compute: 10ms}}]
sweep: {jobs.job.load.steps: [1, 1000000]}
"""


@in_mininet
def test_an_experiment_with_faults_leaves_results_captures_and_a_report(tmp_path):
    leaf = load_topology("leaf-spine:2x2").links_of("h1")[0].b
    (tmp_path / "e.yaml").write_text(FAULTS.replace("LEAF", leaf))
    result = run_netfold("lab", "e.yaml", "-o", "out", cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    out = tmp_path / "out"

    main, doomed, script = json.loads((out / "results.json").read_text())["jobs"]
    assert (main["outcome"], script["outcome"], doomed["outcome"][:6]) == (
        "finished",
        "finished",
        "failed",
    )
    assert main["switch_bytes"] + main["ring_bytes"] == 150 * 64_000
    assert main["switch_bytes"] > 0 < main["retransmits"]
    assert (out / "runs/001/job3/rank1.log").read_text() == "1\n"
    assert "torch" in json.loads((out / "settings.json").read_text())["versions"]
    with (out / "results.csv").open() as file:
        assert next(csv.DictReader(file))["job"] == "'=<b>$x$"

    page = (out / "report.html").read_text()
    assert all(
        text in page for text in ("=&lt;b&gt;$x$", "Link load", f"Memory of {leaf}", "cut h1")
    )
    assert not any(text in page for text in ("<b>", "<script", 'src="http', 'href="http'))
    packets = rdpcap(str(out / "runs/001/h1.pcap"), count=4000)
    assert {"contribution", "result"} <= {KINDS[p[Netfold].kind] for p in packets if Netfold in p}


def test_a_single_switch_experiment_runs_on_loopback_without_mininet(tmp_path):
    (tmp_path / "e.yaml").write_text(ENDLESS.replace(", 1000000", ""))
    result = run_netfold("lab", "e.yaml", "--json", cwd=tmp_path, env=os.environ | {"PATH": ""})
    (job,) = json.loads(result.stdout)["jobs"]
    assert (job["fabric"], job["outcome"], job["switch_bytes"]) == (
        "embedded, loopback",
        "finished",
        1000,
    )
    assert "mnexec is not on PATH" in result.stderr


@in_mininet
def test_two_labs_run_at_once_and_each_keeps_its_results_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "e.yaml").write_text(ENDLESS)
    interfaces = os.listdir("/sys/class/net")  # noqa: PTH208
    endings = {"interrupted": signal.SIGINT, "killed": signal.SIGKILL}
    labs = {
        name: spawn(netfold_command("lab", "e.yaml", "-o", name), cwd=tmp_path) for name in endings
    }
    try:
        for name in labs:
            eventually((tmp_path / name / "runs/002/job1/trace.jsonl").exists, "the second run")
        for name, lab in labs.items():
            parts = descendants(lab.pid)
            assert len(parts) >= 7  # three shells, the switch, the controller and two ranks
            lab.send_signal(endings[name])
            lab.wait()
            eventually(lambda: not alive(parts), "its processes to end")  # noqa: B023
    finally:
        stop(labs.values())
    outcomes = {
        name: [
            job["outcome"]
            for job in json.loads((tmp_path / name / "results.json").read_text())["jobs"]
        ]
        for name in labs
    }
    assert outcomes == {"interrupted": ["finished", "interrupted"], "killed": ["finished"]}
    assert os.listdir("/sys/class/net") == interfaces  # noqa: PTH208


@in_mininet
def test_our_switches_work_in_a_users_own_mininet_script():
    script = Path(__file__).parents[3] / "examples/mininet_script.py"
    output = subprocess.check_output([sys.executable, script], text=True)
    assert output.count("4.0 Stats(switch_bytes=400000, ring_bytes=0") == 4


@in_mininet
def test_mininets_prompt_runs_commands_on_hosts_that_reach_each_other_and_the_controller():
    connect = "import socket; print(socket.socket().connect_ex(('10.0.0.2', 9)))"
    typed = f'h1 python -c "{connect}"\nh2 python -m netfold_cli status\nexit\n'
    result = run_netfold("up", "--topology", "star:2", "--prompt", input=typed)
    assert "111" in result.stdout + result.stderr  # "connection refused": h2 answered
    assert "No job is running" in result.stdout + result.stderr


def test_a_synthetic_job_gets_the_rings_bits_from_the_tofino_program(tmp_path):
    jobs = [
        {"name": path, "path": path, "workers": 3, "load": {"size": "100kB", "steps": 2}}
        for path in ("switch", "ring")
    ]
    (tmp_path / "e.yaml").write_text(
        json.dumps({"topology": "star:3", "target": "tofino", "jobs": jobs})
    )
    result = run_netfold("lab", "e.yaml", "--json", cwd=tmp_path)
    by_switch, by_ring = json.loads(result.stdout)["jobs"]
    assert by_switch["switch_bytes"] == by_ring["ring_bytes"] == 200_000
    assert by_switch["digest"] == by_ring["digest"]
