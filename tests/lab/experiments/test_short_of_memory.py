"""Real jobs on delayed links, with too few slots, a flooded switch, or one region between them."""

import json
from dataclasses import replace

import pytest
from scapy.layers.inet import IP
from scapy.utils import rdpcap

from netfold_controller.supervisor.fabric import SwitchOptions
from netfold_lab.benchmarks import testbed
from netfold_lab.fabrics.delay_line import missing_for_delay
from netfold_lab.fabrics.namespace import missing_programs
from netfold_lab.load import SyntheticJob
from netfold_lab.ranks import RankProcesses
from netfold_lab.scapy_layer import KINDS, Netfold
from tests.harness.commands import run_netfold

LACKS = missing_programs("mnexec", "ip", "tc", "ethtool", "tcpdump") + missing_for_delay()
pytestmark = pytest.mark.skipif(bool(LACKS), reason="; ".join(LACKS))

LINKS = testbed.Testbed(3, link_bps=40e6, delay_s=0.003)
LOAD = SyntheticJob(2 * 2**20, steps=3)
SHARED_TREE = """
topology: leaf-spine:2x4
link: {rate: 20Mbit/s, delay: 3ms}
slots: 44
policy: fcfs
capture: [h3]
jobs:
  - {name: a, hosts: [h1, h2, h5, h6], load: &load {size: 256KiB, steps: 12, compute: 400ms}}
  - {name: b, hosts: [h3, h4, h7, h8], load: *load, environment: {NETFOLD_DSCP: "46"}}
"""


def run(cluster, hosts, folder, **settings):
    """Returns rank 0's figures, and its warnings."""
    environment = {f"NETFOLD_{name.upper()}": str(value) for name, value in settings.items()}
    with RankProcesses(cluster, LOAD.command(folder / "meet"), hosts, folder, environment) as ranks:
        ranks.wait()
    *warnings, last = ranks.log_path(0).read_text().splitlines()
    return json.loads(last), " ".join(warnings)


def test_a_small_lease_leaves_most_of_the_work_to_the_ring_and_changes_no_bit():
    with LINKS.running() as (cluster, hosts, folder):
        small, _ = run(cluster, hosts, folder / "small", max_slots=8)
        ring, _ = run(cluster, hosts, folder / "ring", path="ring")
    assert 0 < small["switch_bytes"] < small["ring_bytes"]
    assert small["digest"] == ring["digest"]


def test_a_group_with_a_whole_lease_leaves_a_switch_that_drops_a_third_of_its_packets():
    with replace(LINKS, switch=SwitchOptions(loss=0.3)).running() as (cluster, hosts, folder):
        figures, warnings = run(cluster, hosts, folder / "job")
    assert figures["switch_bytes"] < figures["ring_bytes"] / 4
    assert "summing on the host ring: the switch" in warnings


def test_two_jobs_share_a_region_on_a_tree_and_the_report_shows_it(tmp_path):
    (tmp_path / "e.yaml").write_text(SHARED_TREE)
    result = run_netfold("lab", "e.yaml", "-o", "out", "--json", cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    a, b = json.loads(result.stdout)["jobs"]
    assert (a["digest"], a["switch_bytes"] > 0, b["switch_bytes"] > 0) == (b["digest"], True, True)

    timeline = json.loads((tmp_path / "out/runs/001/timeline.json").read_text())
    assert {switch for _, switch, *_ in timeline["loans"]} == set(timeline["slots"])
    packets = [p for p in rdpcap(str(tmp_path / "out/runs/001/h3.pcap")) if Netfold in p]
    assert {"contribution", "result", "release"} <= {KINDS[p[Netfold].kind] for p in packets}
    assert {packet[IP].tos >> 2 for packet in packets} == {46}
