import csv
import os
import pty
import signal
import subprocess
import sys
from contextlib import closing, suppress
from functools import partial
from unittest.mock import patch
from urllib.request import ProxyHandler, build_opener

import pytest

from netfold.jobs import Client
from netfold_cli.jobs import ps
from netfold_cli.status import status
from netfold_controller.jobs.records import JobTable
from netfold_controller.processes import spawn, stop
from netfold_controller.store import Store
from tests.harness.commands import netfold_command, run_netfold
from tests.harness.in_process import call_netfold, output
from tests.harness.jobs import BEAT, first_line, submit


@pytest.fixture(scope="module")
def _up(tmp_path_factory):
    home = tmp_path_factory.mktemp("up")
    command = netfold_command("up", "--seats", 2, "--trust-tenants")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NETFOLD_")}
    environment["NETFOLD_HOME"] = str(home)
    with spawn(command, signal.SIGTERM, env=environment, stdout=subprocess.PIPE) as process:
        try:
            assert b"netfold is up" in process.stdout.readline()
            yield home
        finally:
            stop([process], grace_s=30)


@pytest.fixture
def client(_up, home, monkeypatch):
    monkeypatch.setenv("NETFOLD_HOME", str(_up))
    with Client() as client:
        yield client


def test_a_command_needs_no_file_and_wait_exits_as_the_job_did(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("import sys\nprint(sys.argv[1:])\nsys.exit(5)")
    command = "python", "train.py", "--workers", "--"
    job = output("submit", "--json", "--launcher=plain", "--", *command)
    assert (job["name"], job["workers"]) == ("train", 1)
    result = run_netfold("wait", job["id"])
    assert (result.returncode, "rank 0 exited with 5" in result.stderr) == (5, True)
    assert output("logs", job["id"]) == "['--workers', '--']\n"


def test_logs_follow_by_rank_and_obey_no_escape_sequence(client, tmp_path):
    (tmp_path / "job.yaml").write_text(
        "name: =1+1\nworkers: 2\nlauncher: plain\n"
        "command: printf '\\033[32m%s\\033]0;title\\007\\n' $RANK; sleep 0.5; printf last\n"
    )
    job_id = output("submit", tmp_path / "job.yaml", "--json")["id"]
    assert output("logs", "-f", "--rank", 1, job_id) == "1\\x1b]0;title\\x07\nlast\n"
    assert output("logs", job_id).splitlines()[1:3] == ["[0] last", "[1] 1\\x1b]0;title\\x07"]
    output("history", "--csv", tmp_path / "history.csv")
    *_, row = csv.DictReader((tmp_path / "history.csv").read_text().splitlines())
    assert (row["name"], row["workers"]) == ("'=1+1", "2")


def test_ps_top_and_a_dry_run_say_why_a_job_waits(client):
    running = submit(client, "echo; sleep 999", name="[bold]first", workers=2, time_limit="1h")
    waiting = submit(client, "true", time_limit="1h")
    first_line(client, running)
    assert "it is next, once a seat is free" in output("ps")
    dry_run = output("submit", "--dry-run", "-n2", "--deadline=90m", "--", "true")
    assert "would wait up to 2 h" in dry_run
    assert "localhost (2 ranks)" in dry_run
    assert "cannot be met" in dry_run

    ours, theirs = pty.openpty()
    terminal = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    with spawn(netfold_command("top", "--interval=0.1"), stdout=theirs, env=terminal) as top:
        os.close(theirs)
        screen = b""
        while screen.count(b"[bold]first") < 2 or b"it is next" not in screen:
            screen += os.read(ours, 65536)
        top.send_signal(signal.SIGINT)
        with suppress(OSError):  # which is how a terminal ends
            while os.read(ours, 65536):
                pass
    os.close(ours)
    assert top.returncode == 0

    assert call_netfold("cancel", running, 999).returncode == 2
    cancelled = output("cancel", waiting, running, "--json")["jobs"]
    assert [(job["state"], job["attempts"]) for job in cancelled] == [
        ("cancelled", 0),
        ("cancelled", 1),
    ]


def test_a_tenant_is_added_changed_reported_and_revoked(client):
    settings = "--max-workers=1", "--weight=2", "--account=root"
    added = output("tenant", "add", "vision", *settings, "--json")
    as_tenant = patch.dict(os.environ, NETFOLD_TOKEN=added["token"])
    with as_tenant:
        refused = call_netfold("submit", "-n2", "--", "true")
    assert (refused.returncode, "quota is 1" in refused.stderr) == (2, True)
    changed = output("tenant", "set", "vision", "--max-workers=none", "--account=None", "--json")
    assert (changed["max_workers"], changed["account"], changed["weight"]) == (None, None, 2)
    with as_tenant:
        assert "[1] hi" in output("submit", "-fn2", "--launcher=plain", "--", "echo", "hi")
        assert output("tenant", "usage").splitlines()[1].split()[:2] == ["vision", "1"]
    assert "did you mean 'vision'?" in call_netfold("tenant", "revoke", "vison").stderr
    assert "revoked" in output("tenant", "revoke", "vision")
    with as_tenant:
        assert call_netfold("ps").returncode == 1


def test_a_backup_is_a_private_store_and_replaces_no_file(client, tmp_path):
    job_id, copy = submit(client, "true", name="kept"), tmp_path / "a copy?.sqlite"
    assert str(copy) in output("backup", copy)
    assert copy.stat().st_mode & 0o777 == 0o600
    before, again = copy.read_bytes(), call_netfold("backup", copy)
    assert (again.returncode, "exists" in again.stderr, copy.read_bytes()) == (2, True, before)
    with closing(Store(copy)) as store:
        assert JobTable(store).get(job_id).spec.name == "kept"


def test_a_backup_with_no_store_says_so_and_makes_no_file(tmp_path):
    result = call_netfold("backup", tmp_path / "copy")
    assert (result.returncode, "there is no store" in result.stderr) == (2, True)
    assert not (tmp_path / "copy").exists()


def test_the_dashboards_link_opens_the_page_with_the_callers_own_token(client, monkeypatch):
    monkeypatch.setenv("NETFOLD_TOKEN", output("tenant", "add", "viewer", "--json")["token"])
    link = output("dashboard").strip()
    assert output("dashboard", "--json") == {"url": link}
    page, token = link.split("#token=")
    with Client(page, token) as viewer, build_opener(ProxyHandler({})).open(page) as answer:
        assert viewer.request("GET", "/v1/overview")["viewer"] == "viewer"
        assert b"dashboard.js" in answer.read()
    monkeypatch.setenv("NETFOLD_TOKEN", "wrong")
    assert call_netfold("dashboard").stdout == ""


def test_help_and_ps_load_nothing_heavy(client):
    for command in ("--help", "ps"):
        arguments = [sys.executable, "-X", "importtime", "-m", "netfold_cli", command]
        imports = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
        loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
        assert "typer" in loaded
        assert not loaded & {"numpy", "yaml", "torch", "grpc", "fastapi"}


@pytest.mark.parametrize("command", ["ps", "status"])
@pytest.mark.parametrize("width", [50, 80, 120])
def test_a_long_name_and_a_narrow_terminal_hide_no_reason(
    client, command, width, monkeypatch, capsys
):
    name, beat = "n" * 200, BEAT | {"needs": {"max_slots": 0}}
    job_id = submit(client, "echo $NETFOLD_TOKEN; sleep 999", name=name)
    with Client(token=first_line(client, job_id)) as job:
        job.request("PUT", "/v1/groups/g", beat)
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    {"ps": partial(ps, state="running"), "status": status}[command]()
    table = [line for line in capsys.readouterr().out.splitlines() if "(pid" not in line]
    piped = output(command)
    client.cancel(job_id)
    client.wait(job_id)
    assert max(map(len, table)) <= width
    assert "it allows 0 slots, and a lease needs 2" in " ".join(" ".join(table).split())
    assert name in piped


def test_submit_says_which_of_the_shells_settings_the_job_lacks(client, monkeypatch):
    monkeypatch.setenv("NETFOLD_LANE_BITS", "auto")
    monkeypatch.setenv("NETFOLD_PATH", "ring")
    script = "echo ${NETFOLD_LANE_BITS-unset} $NETFOLD_PATH"
    options = "--follow", "--launcher", "plain", "--env", "NETFOLD_PATH"
    result = run_netfold("submit", *options, "--", "sh", "-c", script)
    assert "unset ring" in result.stdout
    assert "`--env NETFOLD_LANE_BITS` passes it on" in result.stderr
    assert "NETFOLD_PATH" not in result.stderr
