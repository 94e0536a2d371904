"""Runs the same scripts on gloo and on netfold, and compares what each rank saw."""

import ast
import json
from functools import cache
from pathlib import Path

import pytest

from tests.harness.gpu import DEVICES
from tests.harness.torchrun import torchrun

RANKS = 2
SCRIPT = Path(__file__).with_name("scenarios.py")
SCENARIOS = [
    node.name
    for node in ast.parse(SCRIPT.read_text()).body
    if isinstance(node, ast.FunctionDef) and node.decorator_list
]


@pytest.fixture(scope="module")
def results(_shared_cluster, tmp_path_factory):
    """Starting torch is slow, so one job for each backend and device runs every scenario."""

    @cache
    def of(backend, device="cpu"):
        folder = tmp_path_factory.mktemp(backend)
        torchrun(_shared_cluster, RANKS, SCRIPT, backend, folder, DEVICE=device)
        return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(RANKS)]

    return of


def approximately(value, tolerance):
    if isinstance(value, list):
        return [approximately(item, tolerance) for item in value]
    return pytest.approx(value, rel=tolerance) if isinstance(value, float) else value


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", SCENARIOS)
def test_on_netfold_as_on_gloo(results, name, device):
    tolerance = 2e-2 if name.endswith("roughly") else 1e-4  # those sum in half precision
    for on_gloo, on_netfold in zip(results("gloo"), results("netfold", device), strict=True):
        for result in (on_gloo[name], on_netfold[name]):
            assert "value" in result, result["traceback"]
        assert on_netfold[name]["value"] == approximately(on_gloo[name]["value"], tolerance)


def test_only_the_netfold_run_used_the_switch(results):
    assert results("gloo")[0]["switch_bytes"] == 0 < 10**6 < results("netfold")[0]["switch_bytes"]
