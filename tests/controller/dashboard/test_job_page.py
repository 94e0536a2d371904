import os
import shlex
import signal

import pytest
from playwright.sync_api import expect

from netfold.topology import load_topology
from netfold_controller.supervisor.fabric import SwitchOptions
from netfold_lab.fabrics.emulated import in_namespaces, missing_for_emulation
from tests.harness.jobs import BEAT, first_line, running_service, submit, summing
from tests.harness.waiting import eventually


def announced(command):
    return f'echo "<b>rank $RANK</b> $$"; exec {shlex.join(command)}'


def open_job(page, service, name, client=None):
    page.goto(f"{service.cluster.url}/#token={(client or service.operator).token}")
    page.locator("#running a", has_text=name).click()
    expect(page.locator("#job h2")).to_contain_text(name)


def cancel(page):
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel the job").click()
    expect(page.locator("#job")).to_contain_text("cancelled: it was cancelled")


def test_a_job_has_logs_by_rank_charts_and_an_end_and_can_stall_and_be_cancelled(
    service, page, tmp_path
):
    client, command = service.tenant(), announced(summing(tmp_path))
    job_id = submit(client, command, name="resnet", workers=2, steps=10**6, deadline="9d")
    open_job(page, service, "resnet", client)
    expect(page.locator("#logs pre")).to_contain_text("[0] <b>rank 0</b>")
    page.get_by_label("Rank").select_option("1")
    expect(page.locator("#logs pre")).not_to_contain_text("rank 0")
    expect(page.locator("#logs pre")).to_contain_text("<b>rank 1</b>")
    expect(page.locator("#job [data-key='expected end']")).to_contain_text(", in ")
    expect(page.locator("#job")).to_contain_text("on time")
    for chart, series in (("throughput", 1), ("slots", 2)):
        expect(page.locator(f"#{chart} polygon")).to_have_count(series)
    expect(page.locator("#throughput .scale")).to_contain_text("Mbit/s")

    os.kill(int(first_line(client, job_id, rank=1).split()[-1]), signal.SIGSTOP)
    for text in ("stalled for", "at risk", "unknown while it is stalled"):
        expect(page.locator("#job")).to_contain_text(text)
    expect(page.locator("#job")).not_to_contain_text("bit/s")
    page.photograph()
    page.get_by_role("link", name="All jobs").click()
    expect(page.locator("#running")).to_contain_text("stalled for")
    page.go_back()
    cancel(page)
    page.goto(f"{service.cluster.url}/#job={job_id}&token={service.tenant().token}")
    expect(page.locator("main")).to_contain_text("There is no such job")


def test_new_output_is_appended_and_keeps_the_selection(service, page, tmp_path):
    command = (
        "echo first; until [ -e go ]; do sleep 0.05; done; printf '1%%\\r\\033[1m2%%\\n'; sleep 999"
    )
    submit(service.operator, command, name="talker", folder=tmp_path)
    open_job(page, service, "talker")
    expect(page.locator("#logs pre")).to_have_text("first")
    page.locator("#logs pre").select_text()
    (tmp_path / "go").touch()
    expect(page.locator("#logs pre")).to_have_text("first 2%")
    assert page.evaluate("String(getSelection())").strip() == "first"


def test_a_job_that_was_not_submitted_has_a_page_too(service, page):
    client = service.tenant()
    page.goto(f"{service.cluster.url}/#token={client.token}")
    link = page.locator("#running a", has_text=BEAT["job"])
    eventually(lambda: client.request("PUT", "/v1/groups/g", BEAT)["lease"] and link.count())
    link.click()
    expect(page.locator("#job")).to_contain_text("cannot stop it")
    expect(page.locator("#events")).to_contain_text("from 0 slots to")
    client.request("DELETE", "/v1/groups/g")


def test_with_several_switches_and_tls_each_jobs_tree_is_drawn(
    home, page, pem, tmp_path, monkeypatch
):
    topology, options = load_topology("leaf-spine:2x2"), SwitchOptions(slots=1024)
    if missing := missing_for_emulation(topology, options):
        pytest.skip("; ".join(missing))
    monkeypatch.setenv("NETFOLD_CA", str(pem["ca"]))
    tls = {"tls_cert": pem["cert"], "tls_key": pem["key"]}
    with (
        in_namespaces(topology, options) as fabric,
        running_service(home, fabric, seats=2, **tls) as service,
    ):
        for name, hosts in (("across", ["h1", "h2", "h3"]), ("within", ["h3", "h4"])):
            submit(service.operator, summing(tmp_path), name=name, workers=len(hosts), hosts=hosts)
        page.goto(f"{service.cluster.url}/#token={service.token}")
        assert page.url.startswith("https://")
        expect(page.locator("#network .switch")).to_have_count(len(topology.switches))
        expect(page.locator("#network .branch", has_text="across")).to_have_count(5)
        expect(page.locator("#network .branch", has_text="within")).to_have_count(2)
        expect(page.locator("#running tr", has_text="bit/s")).to_have_count(2)
        page.photograph()
        page.locator("#network a", has_text="within").click()
        expect(page.locator("#network .branch")).to_have_count(2)
        expect(page.locator("#network circle")).to_have_count(1)


def test_under_slurm_a_job_has_its_nodes_and_logs_and_can_be_cancelled(home, page, monkeypatch):
    if not os.environ.get("TEST_SLURM_CONF"):
        pytest.skip("no Slurm was started for the tests; as root, run `. .ci/services` first")
    monkeypatch.setenv("SLURM_CONF", os.environ["TEST_SLURM_CONF"])
    with running_service(home, runner="slurm") as service:
        command = "echo on $SLURMD_NODENAME; sleep 999"
        submit(service.operator, command, name="batch", workers=2, hosts=["n1", "n2"])
        open_job(page, service, "batch")
        expect(page.locator("#job")).to_contain_text("2 on n1, n2")
        expect(page.locator("#logs pre")).to_contain_text("[1] on n2")
        page.photograph()
        cancel(page)
