import ast
import json
from pathlib import Path

import pytest

from tests.harness.torchrun import torchrun

WORKER = Path(__file__).with_name("ddp_worker.py")
CHECKS = [
    node.name
    for node in ast.parse(WORKER.read_text()).body
    if isinstance(node, ast.FunctionDef) and node.decorator_list
]


@pytest.fixture(scope="module")
def outcomes(_shared_cluster):
    """Starting torch is slow, so one job of three ranks runs every check."""
    return json.loads(torchrun(_shared_cluster, 3, WORKER))


@pytest.mark.parametrize("check", CHECKS)
def test_under_torchrun(outcomes, check):
    assert outcomes[check] == "ok", outcomes[check]
