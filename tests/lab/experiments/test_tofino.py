"""Real jobs through the Tofino program, as the embedded switch runs it."""

import json
import sys
from pathlib import Path

import pytest

from netfold_controller.processes import spawn, stop
from tests.harness.commands import netfold_command, run_netfold
from tests.lab.experiments.test_lab import in_mininet

TRAINING = Path(__file__).with_name("twice_trained.py")
FORGETFUL_RANK = """
import sys, numpy, netfold
with netfold.Group(netfold.FolderStore(sys.argv[1]), int(sys.argv[2]), 2) as group:
    group.all_reduce(numpy.ones(1000, "float32"))
"""
TWO_PIPES = (
    "{hosts: [h1..h3], switches: [s1], links: [[h1, 's1:4'], [h2, 's1:132'], [h3, 's1:140']]}"
)


def test_a_submitted_job_trains_with_the_rings_bits_and_one_that_lacks_the_block_size_is_told(
    tmp_path,
):
    cluster = spawn(netfold_command("up", "--target", "tofino"))
    try:
        assert run_netfold("status", "--wait", "2m").returncode == 0
        assert run_netfold("submit", "--workers", 2, "--", sys.executable, TRAINING).returncode == 0
        run_netfold("wait", 1)
        logs = run_netfold("logs", 1).stdout
        assert logs.count("the same bits") == 2, logs

        command = [sys.executable, "-c", FORGETFUL_RANK, str(tmp_path / "meeting")]
        with (tmp_path / "log").open("w") as log:
            ranks = [spawn([*command, rank], stderr=log) for rank in "01"]
            assert [rank.wait() for rank in ranks] == [0, 0]
        assert (tmp_path / "log").read_text().count("set NETFOLD_BLOCK_BYTES=256") == 1
    finally:
        stop([cluster])


@in_mininet
@pytest.mark.parametrize("topology", ["two_pipes.yaml", "leaf-spine:2x2"])
def test_a_model_trains_with_the_rings_bits_across_pipes_and_in_a_tree(tmp_path, topology):
    (tmp_path / "two_pipes.yaml").write_text(TWO_PIPES)
    job = {"name": "train", "workers": 3, "command": f"{sys.executable} {TRAINING}"}
    experiment = {"topology": topology, "target": "tofino", "jobs": [job]}
    (tmp_path / "e.yaml").write_text(json.dumps(experiment))
    result = run_netfold("lab", "e.yaml", "-o", "out", cwd=tmp_path)
    logs = "".join(path.read_text() for path in (tmp_path / "out").rglob("*.log"))
    assert logs.count("the same bits") == 3, result.stdout + result.stderr + logs
