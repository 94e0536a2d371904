"""Runs every command of the installed wheel, at a small size, outside the checkout."""

import json
import re
import shutil
import urllib.request
from typing import NamedTuple

import pytest
import typer

from netfold.topology import load_topology
from netfold_cli.main import app
from netfold_controller.supervisor.fabric import SwitchOptions
from netfold_controller.switches import tofino
from netfold_lab.fabrics.mininet import missing_for_mininet
from netfold_lab.fabrics.namespace import missing_programs
from tests.docs.pages import blocks_of
from tests.wheel.installs import ROOT


class Run(NamedTuple):
    """A command's arguments, a pattern in what it then prints, and its exit code."""

    arguments: str
    prints: str
    code: int = 0
    sees_programs: bool = True  # If not, its PATH holds only the install.


_EXPERIMENT = """
topology: star:3
link: {rate: 100Mbit/s}
jobs: [{name: first, load: {size: 256KiB, steps: 10}}]
"""
_HAS_LAB = not missing_for_mininet(load_topology("star:3"), SwitchOptions())
_HAS_TOFINO_COMPILER = not missing_programs(*tofino.TOOLS, root=False)

# A benchmark that needs minutes or public data imports its code, and is then made to stop.
_WITHOUT_DATA = Run("", "give the folder", code=2)
_WITHOUT_LINKS = Run("", "install iproute2", code=1, sees_programs=False)

# These run in this order, in one folder, and some use what an earlier one left.
RUNS = {
    "doctor": Run("", r"train with PyTorch +yes"),
    "status": Run("", "s1"),
    "policy": Run("fair", "fair"),
    "tenant add": Run("speech", "speech"),
    "tenant set": Run("speech --weight 2", "speech"),
    "tenant token": Run("speech", "speech"),
    "tenant list": Run("", "speech"),
    "tenant usage": Run("", "tenant"),
    "tenant revoke": Run("speech", "speech"),
    "submit": Run("--workers 2 -- python train.py", "Submitted job 1"),
    "wait": Run("1", "succeeded"),
    "logs": Run("1 --rank 0", "switch_bytes=[1-9]"),
    "ps": Run("", "succeeded"),
    "top": Run("--once", "slots"),
    "history": Run("--json", "succeeded"),
    "backup": Run("copy.sqlite", "Copied"),
    "trace": Run("--target tofino", "out of port 2"),
    "slots": Run("", "holds no lease", code=1),
    "demo": Run("--steps 30 --json", '"same_weights": true'),
    "generate": Run("trace.csv --jobs 30", r"\A\Z"),
    "simulate": Run("trace.csv --html report.html --csv jobs.csv", "deadline"),
    "tune": Run("trace.csv --trials 2", "tuned.yaml"),
    "topology": Run("leaf-spine:2x2 --svg network.svg", "hosts"),
    "profile": Run("model.py:build -o graph.json", "graph.json"),
    "plan": Run("graph.json --topology star:2 --stages 2 -o plan.json --svg plan.svg", "stage"),
    "place": Run("graph.json --evaluations 50 --svg placement.svg", "heft"),
    "fit": Run("--no-search", "It fits")
    if _HAS_TOFINO_COMPILER
    else Run("", "is not on PATH", code=1),
    "lab": Run("experiment.yaml --output results", "report.html")
    if _HAS_LAB
    else Run("experiment.yaml --dry-run", "star:3"),
    "bench simulator-accuracy": Run("results", "simulated")
    if _HAS_LAB
    else Run("results", "results.json", code=2),
    "bench allreduce": Run("--workers 2 --size 1MiB --repeats 1 --plot speed.svg", "x gloo"),
    "bench sharded": Run("--workers 2 --size 1MiB --repeats 1", "x gloo"),
    "bench train": Run("--workers 2 --steps 1", "x gloo"),
    "bench codec": Run("--size 1MiB --repeats 1", "memcpy"),
    "bench curves": Run("--workers 2 --seeds 2 --steps 2", "spread"),
    "bench idle": Run("--duration 1s", "controller"),
    "bench scale": Run("--groups 2 --duration 1s", "heartbeats"),
    "bench recovery": Run("--reallocations 1", "changed no bit"),
    "bench jobs": Run("--stored 10 --repeats 1", "submit"),
    "bench isolation": Run("--duration 0.1s --attack nothing", "nothing .* 0 of"),
    "bench crash": Run("--submissions 5", "succeeded +5"),
    "bench policies": Run("--groups 10 --repeats 1", "deadline"),
    "bench simulator-speed": Run("--jobs 10", "processor time"),
    "bench model": _WITHOUT_LINKS,
    "bench time-sharing": _WITHOUT_LINKS,
    "bench mixes": _WITHOUT_LINKS,
    "bench reallocation": _WITHOUT_LINKS,
    "bench shaped-links": _WITHOUT_LINKS._replace(arguments="--random-plans 0"),
    "bench real-models": Run("--model unknown", "has no 'unknown'", code=2),
    "bench large-models": Run("--model unknown", "has no 'unknown'", code=2),
    "bench equal-time": _WITHOUT_DATA,
    "bench public-traces": _WITHOUT_DATA,
    "bench partitions": _WITHOUT_DATA,
    "bench topologies": _WITHOUT_DATA,
    "bench placement": _WITHOUT_DATA,
    "bench large-graph": _WITHOUT_DATA,
}
RUN_BY_OTHER_TESTS = {"up", "switch", "controller", "cancel", "dashboard"}


def commands_of(command, prefix=""):
    if not hasattr(command, "commands"):
        return {prefix.strip()}
    return {
        n for name, sub in command.commands.items() for n in commands_of(sub, f"{prefix} {name}")
    }


@pytest.fixture(scope="module")
def running(full_install):
    """The install, with input files in its folder and its own `netfold up` running."""
    shutil.copy(ROOT / "examples/mapper/model.py", full_install.folder)
    (full_install.folder / "experiment.yaml").write_text(_EXPERIMENT)
    (script,) = (b.text for b in blocks_of(ROOT / "docs/tour.md") if b.title == "train.py")
    (full_install.folder / "train.py").write_text(script)
    with full_install.started("netfold up >up.log 2>&1"):
        try:
            full_install.output("netfold status --wait 2m")
        finally:
            print((full_install.folder / "up.log").read_text())
        yield full_install
    assert "Traceback" not in (full_install.folder / "up.log").read_text()


def test_no_command_is_left_out():
    assert commands_of(typer.main.get_command(app)) == {*RUNS, *RUN_BY_OTHER_TESTS}


@pytest.mark.parametrize("command", RUNS)
def test_a_command_runs(command, running):
    run = RUNS[command]
    variables = {} if run.sees_programs else {"PATH": str(running.prefix / "bin")}
    printed = running.output(f"netfold {command} {run.arguments}", run.code, **variables)
    assert re.search(run.prints, printed), printed


def test_a_job_is_cancelled(running):
    job = json.loads(running.output("netfold submit --workers 1 --json -- sleep 600"))
    assert "cancelled" in running.output(f"netfold cancel {job['id']} --json")


def test_the_dashboards_link_leads_to_its_files(running):
    address = running.output("netfold dashboard").partition("#")[0]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for name in "", "dashboard.js", "job_page.js", "dashboard.css":
        with direct.open(address + name) as reply:
            assert reply.read()


def test_a_switch_and_a_controller_run_separately(full_install, tmp_path):
    home = {"NETFOLD_HOME": str(tmp_path / "separate")}
    with full_install.started("netfold switch", **home) as switch:
        assert "switch at" in switch.stdout.readline()
        with full_install.started("netfold controller", **home):
            full_install.output("netfold status --wait 2m", **home)
