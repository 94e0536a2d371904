"""Runs the lines of docs/frameworks.md, on netfold and on gloo, and compares what they train."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from netfold.topology import load_topology
from netfold_controller.processes import free_port, spawn, stop
from netfold_controller.supervisor.cluster import running_cluster
from netfold_controller.supervisor.fabric import SwitchOptions
from netfold_lab.fabrics.emulated import in_namespaces, missing_for_emulation
from netfold_lab.fabrics.hosts import interface_of, on_host
from tests.docs.pages import ROOT, blocks_of, is_run

BLOCKS = blocks_of(ROOT / "docs/frameworks.md")
FILES = {block.title: block.text for block in BLOCKS if block.title}
LAUNCHES = {block.text.split()[-1]: block.text for block in BLOCKS if is_run(block)}
TWO_HOSTS = load_topology("star:2")
STEPS = 4  # Every script on the page takes this many.


def write_script(folder, name):
    """The page's command then starts a stand-in, which runs the page's script on each backend."""
    assert FILES[name].count('"netfold"') == 1
    (folder / f"page_{name}").write_text(FILES[name])
    stand_in = f"from tests.docs.both_backends import run_on_both\nrun_on_both('page_{name}')\n"
    (folder / name).write_text(stand_in)


def run_together(folder, commands):
    """Runs each command with its variables, until all have succeeded or one has failed."""
    usual = {k: v for k, v in os.environ.items() if k != "GLOO_SOCKET_IFNAME"} | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "NETFOLD_PATH": "switch",
        "GLOO_RUN_PORT": str(free_port()),
    }
    with (folder / "log").open("w") as log:
        options = {"cwd": folder, "stdout": log, "stderr": subprocess.STDOUT}
        running = [spawn(c, signal.SIGTERM, env=usual | own, **options) for c, own in commands]
    try:
        while None in (codes := [process.poll() for process in running]) and not any(codes):
            time.sleep(0.1)
    finally:
        stop(running)
    assert set(codes) == {0}, (folder / "log").read_text()[-6000:]


def assert_trained_as_on_gloo(folder):
    ours, gloos = (
        [torch.load(folder / f"{backend}-{rank}.pt") for rank in range(2)]
        for backend in ("netfold", "gloo")
    )
    weights = ours[0]["weights"]
    assert torch.equal(weights, ours[1]["weights"])
    torch.testing.assert_close(weights, gloos[0]["weights"], rtol=0, atol=1e-5)
    assert [rank["switch_bytes"] for rank in gloos] == [0, 0]
    assert min(rank["switch_bytes"] for rank in ours) >= STEPS * weights.nbytes


def test_every_script_on_the_page_is_run():
    assert {*LAUNCHES, "train.py", "node.sh"} == set(FILES)


@pytest.mark.parametrize("script", LAUNCHES)
def test_a_framework_trains_through_the_switch_as_it_does_on_gloo(script, cluster, tmp_path):
    write_script(tmp_path, script)
    variables = {"GLOO_RUN_INTERFACE": "lo"}
    run_together(tmp_path, [(["sh", "-c", LAUNCHES[script]], variables)])
    assert_trained_as_on_gloo(tmp_path)


def test_two_hosts_train_through_the_switch_as_they_do_on_gloo(tmp_path):
    if missing := missing_for_emulation(TWO_HOSTS, SwitchOptions()):
        pytest.skip("; ".join(missing))
    write_script(tmp_path, "train.py")
    (tmp_path / "node.sh").write_text(FILES["node.sh"])
    with (
        in_namespaces(TWO_HOSTS, SwitchOptions()) as fabric,
        running_cluster(fabric, tmp_path / "controller") as cluster,
    ):
        shared = {
            "MASTER": fabric.address_of(fabric.hosts[0]),
            "NETFOLD_CONTROLLER": f"unix:{fabric.controller_socket}",
            "NETFOLD_TOKEN": cluster.request("POST", "/v1/tenants", {"name": "speech"})["token"],
        }
        nodes = []
        for node, host in enumerate(fabric.hosts):
            own = {"NODE": str(node), "GLOO_RUN_INTERFACE": interface_of(fabric.network, host)}
            nodes.append((on_host(fabric.network, host, ["sh", "node.sh"]), shared | own))
        run_together(tmp_path, nodes)
    assert_trained_as_on_gloo(tmp_path)
