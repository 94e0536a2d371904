"""Set FSDP_MODEL to a Hugging Face name, such as distilbert/distilgpt2, to train that instead."""

import json
import os
from pathlib import Path

import pytest

from tests.harness.gpu import DEVICES
from tests.harness.torchrun import torchrun

WORKER = Path(__file__).with_name("fsdp_worker.py")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["FSDP", "HSDP"])
def test_killing_the_switch_in_mid_step_changes_no_weight(own_cluster, kind, device):
    cluster, model = own_cluster(), os.environ.get("FSDP_MODEL", "").split()
    variables = {"SWITCH_PID": str(cluster.pids["s1"]), "DEVICE": device}
    printed = torchrun(cluster, 4, WORKER, kind, *model, **variables)
    on_ring, killed = json.loads(printed)
    assert (killed["weights"], killed["losses"]) == (on_ring["weights"], on_ring["losses"])
    assert min(killed["switch_bytes"], killed["fallbacks"], on_ring["ring_bytes"]) > 0
    assert on_ring["switch_bytes"] == on_ring["other_bytes"] == killed["other_bytes"] == 0
