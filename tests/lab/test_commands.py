"""`netfold up`, `switch`, `controller`, `demo` and `doctor`, as a user runs them."""

import json
import os
import signal
import socket
import subprocess

import numpy as np
import pytest
import typer

from netfold_cli.main import app
from netfold_controller.processes import spawn, stop
from netfold_lab.doctor import check_capabilities
from tests.harness.commands import netfold_command, run_netfold
from tests.harness.groups import team
from tests.harness.processes import alive, descendants
from tests.harness.waiting import eventually


def status():
    result = run_netfold("status", "--json")
    found = result.returncode == 0 and json.loads(result.stdout)
    return found and found["switches"][0]["connected"] and found


def sum_through_the_switch():
    with team(2, path="switch", job="mine") as group:
        assert group.all_reduce(np.ones((2, 9), np.float32))[0].tolist() == [2] * 9
        return status()


def test_up_restarts_a_switch_that_dies_and_ctrl_c_leaves_nothing_behind(home):
    up = spawn(netfold_command("up", "--slots", 100), stdout=subprocess.PIPE)
    try:
        assert b"netfold is up at http://127.0.0.1:" in up.stdout.readline()
        first = status()
        os.kill(first["switches"][0]["pid"], signal.SIGKILL)
        eventually(
            lambda: (now := status()) and now["switches"][0]["pid"] != first["switches"][0]["pid"]
        )
        found = sum_through_the_switch()
        assert (found["switches"][0]["slots_total"], found["switches"][0]["slots_free"]) == (100, 0)
        assert [(s["job"], s["switch"], s["base"], s["slots"]) for s in found["leases"]] == [
            ("mine", "s1", 0, 100)
        ]
        assert (home.stat().st_mode | (home / "token").stat().st_mode) & 0o077 == 0
        assert run_netfold("up").returncode == 2

        parts = descendants(up.pid)
        assert {found["controller"]["pid"], found["switches"][0]["pid"]} <= set(parts)
        up.send_signal(signal.SIGINT)
        assert (up.wait(), alive(parts)) == (0, [])
    finally:
        stop([up])
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", int(found["controller"]["url"].rpartition(":")[2])))
    assert "no controller is running" in run_netfold("status").stderr


def test_a_switch_and_a_controller_started_apart_find_each_other():
    parts = [spawn(netfold_command("switch", "--no-offload"), stdout=subprocess.PIPE)]
    try:
        parts[0].stdout.readline()
        parts.append(spawn(netfold_command("controller")))
        eventually(status)
        assert sum_through_the_switch()["switches"][0]["pid"] == parts[0].pid
    finally:
        stop(parts)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["up", "--policy", "fiar"], "did you mean 'fair'"),
        (["up", "--program", "nowhere.json"], "nowhere.json: there is no such file"),
        (["controller"], "start `netfold switch` first"),
        (["bench", "idle", "--duration", "0s"], "--duration: '0s' is not from"),
        (["bench", "allreduce", "--delay", "6"], "give the unit"),
        (["bench", "allreduce", "--size", "big"], "'big' is not a size"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(arguments, complaint):
    result = run_netfold(*arguments)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert complaint in result.stderr


def test_up_and_controller_share_every_flag_but_those_that_choose_the_switches():
    commands = typer.main.get_command(app).commands
    up, controller = ({p.opts[0] for p in commands[name].params} for name in ("up", "controller"))
    assert up - controller == {"--topology", "--switch", "--prompt"}


def test_the_demo_trains_through_a_crash_to_the_weights_of_a_ring_only_run():
    result = run_netfold("demo", "--steps", 30, "--json")
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert found["same_weights"]
    assert found["loss"] < found["first_loss"] - 1
    assert min(found["switch_bytes"], found["ring_bytes"]) > 0
    # Other jobs move the lease, so the crash may find the group between two, and count no fallback.
    before, after = result.stderr.split("the switch is killed")
    assert "switch  [" in before
    assert "ring    [" in after


def test_the_doctor_says_what_is_missing_and_how_to_get_it(cluster):
    result = run_netfold("doctor", "--json", env=os.environ | {"PATH": ""})
    lacks = {row["name"]: " ".join(row["lacks"]) for row in json.loads(result.stdout)}
    assert result.returncode == 0
    assert lacks["train with PyTorch"] == lacks["reach a controller"] == ""
    assert "install iproute2" in lacks["run the lab in Mininet"]
    assert "github.com/p4lang/p4c" in lacks["compile the P4 program"]


def test_the_doctor_names_a_stock_kernels_socket_buffers(monkeypatch):
    def capped(self, level, option, value, usual=socket.socket.setsockopt):
        usual(self, level, option, min(value, 212_992))

    monkeypatch.setattr(socket.socket, "setsockopt", capped)
    [speed] = (each for each in check_capabilities() if each.name == "send at full speed")
    assert [problem.partition(":")[0] for problem in speed.problems] == 2 * [
        "socket buffers stop at 208 KiB"
    ]


@pytest.mark.parametrize("group", [[], ["bench"], ["tenant"]])
def test_no_commands_summary_is_cut_short(group):
    listed = run_netfold(*group, "--help").stdout.partition("Commands:")[2]
    assert listed.count("\n") > 5
    assert "..." not in listed
