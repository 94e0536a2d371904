"""`netfold trace` and `netfold slots`, and the example edit of the program."""

import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

import netfold
from netfold_controller.processes import spawn, stop
from netfold_controller.switches.p4c import COMPILER
from netfold_lab.scapy_layer import Netfold
from tests.harness.commands import netfold_command, run_netfold
from tests.harness.torchrun import ROOT


def lines_in_order(text, *parts):
    """Whether each part is in a later line than the one before."""
    lines = iter(text.splitlines())
    return all(any(part in line for line in lines) for part in parts)


def test_a_trace_follows_a_contribution_through_the_parser_and_tables_to_each_copy():
    trace = run_netfold("trace").stdout
    steps = "ingress from port 2", "state udp", "extract cells[0]", "secret=101]: hit, admit(base=0"
    copies = "egress to port 1", "netfold.secret = 100", "egress to port 2", "out of port 2: 338"
    assert lines_in_order(trace, *steps, "lanes = 0x300000003", *copies), trace


def test_a_trace_on_tofino_shows_both_passes():
    trace = run_netfold("trace", "--target", "tofino").stdout
    steps = "hit, recirculate(pass=1)", "ingress from port 68", "read_second()", "out of port 1"
    assert lines_in_order(trace, *steps), trace


def test_a_trace_says_why_a_short_frame_goes_nowhere():
    trace = run_netfold("trace", "ff" * 12 + "0800" + "45").stdout
    assert lines_in_order(trace, "parser error PacketTooShort", "nothing leaves"), trace


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trace", "missing.pcap"], "missing.pcap: No such file"),
        (["trace", __file__], "it is not a capture"),
        (["trace", "--live"], "needs a frame"),
        (["slots"], "no switch has run here"),
    ],
)
def test_what_cannot_be_inspected_is_refused_with_its_cause(arguments, message):
    result = run_netfold(*arguments)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def inspect_after_a_sum(folder, inspect):
    """Sums ones and twos through the switch, with rank 1 late, and then calls `inspect`."""

    def rank(number):
        with netfold.Group(netfold.FolderStore(folder / "meeting"), number, 2) as group:
            for late_s in (0, 0.3):
                time.sleep(number * late_s)
                group.all_reduce(array := np.full(320, number + 1, np.float32))
            assert (array[0], group.stats().switch_bytes) == (3, 2 * 1280)
            found = number or inspect()
            group.all_reduce(array)  # The lease lasts until rank 0 has looked.
            return found

    with ThreadPoolExecutor(2) as pool:
        found, _ = pool.map(rank, range(2))
    return found


def test_a_leases_slots_and_a_live_trace_show_the_running_switch(
    own_cluster, tmp_path, monkeypatch
):
    (switch,) = own_cluster().fabric.network.switches.values()
    monkeypatch.setenv("NETFOLD_PATH", "switch")
    monkeypatch.setenv("NETFOLD_JOB", "speech")
    stranger = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP(
        src="127.0.0.1", dst=str(switch.address)
    )
    wrpcap(
        str(tmp_path / "h.pcap"),
        [stranger, stranger / UDP(dport=switch.udp_port) / Netfold(lease=7)],
    )

    def inspect():
        return [
            run_netfold("slots", "speech", "--json", "--count", 5000),
            run_netfold("slots", "other"),
            run_netfold("slots", "--register", "wait"),
            run_netfold("trace", tmp_path / "h.pcap", "--number", 2, "--live"),
        ]

    shown, unknown, mistyped, trace = inspect_after_a_sum(tmp_path, inspect)
    complete = [slot for slot in json.loads(shown.stdout)["slots"] if slot["counted"] == [0, 1]]
    assert any(len(set(slot["lanes"])) == 1 and slot["lanes"][0] for slot in complete)
    assert "(speech)" in unknown.stderr
    assert "'wait' is not one of" in mistyped.stderr
    assert lines_in_order(trace.stdout, "hit, keep()", "miss, refuse()", "out of port 1")


@pytest.mark.skipif(not shutil.which(COMPILER), reason="needs p4c")
@pytest.mark.timeout(600)
def test_a_job_runs_on_the_example_edit_which_finds_its_straggler(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "p4src", tmp_path / "p4src")
    edit = ROOT / "examples/p4/stragglers.diff"
    subprocess.run(["git", "apply", edit], cwd=tmp_path / "p4src", check=True)
    monkeypatch.setenv("NETFOLD_PATH", "switch")
    cluster = spawn(netfold_command("up", "--program", tmp_path / "p4src/v1model/netfold.p4"))
    try:
        assert run_netfold("status", "--wait", "8m").returncode == 0
        registers = "--register", "last_rank", "--register", "waited_us"
        shown = inspect_after_a_sum(tmp_path, lambda: run_netfold("slots", "--json", *registers))
    finally:
        stop([cluster])
    found = [slot["registers"] for slot in json.loads(shown.stdout)["slots"]]
    assert max(found, key=lambda registers: registers["waited_us"])["last_rank"] == 1


def test_the_example_edit_applies_to_the_program_as_it_is(tmp_path):
    shutil.copytree(ROOT / "p4src", tmp_path / "p4src")
    command = ["git", "apply", "--check", ROOT / "examples/p4/stragglers.diff"]
    assert subprocess.run(command, cwd=tmp_path / "p4src", check=False).returncode == 0
