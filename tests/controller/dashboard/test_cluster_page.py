import functools
import http.server
import signal
import threading

from playwright.sync_api import expect

from tests.harness.jobs import BEAT, running_service, submit, summing
from tests.harness.waiting import eventually

NAME = "<img src=x onerror=\"document.title='run'\">"


def test_the_page_shows_memory_jobs_the_queue_and_decisions_as_text(service, page, tmp_path):
    client, other = service.tenant(max_workers=2), service.tenant()
    submit(client, summing(tmp_path), name=NAME, workers=2, steps=10**6, deadline="1h")
    submit(client, "true", name="behind")
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.goto(f"{service.cluster.url}/#token={service.token}")

    running = page.locator("#running tbody tr", has_text=NAME)
    for text in ("at risk", "switch", "bit/s", "of 1,000,000"):
        expect(running).to_contain_text(text)
    expect(page.locator("#waiting")).to_contain_text("its tenant runs 2 workers of a quota of 2")
    expect(page.locator("#decisions")).to_contain_text("from 0 slots to")
    expect(page.locator("#switches .legend")).to_contain_text(NAME)
    expect(page.locator("#switches polygon", has_text=NAME)).to_have_count(1)
    assert (page.title(), page.locator("img").count(), errors) == ("netfold", 0, [])
    assert all(url.startswith(service.cluster.url) for url in requests)
    assert service.token not in page.url

    page.goto(f"{service.cluster.url}/#token={other.token}")
    expect(page.locator("#summary")).to_contain_text(other.name)
    expect(page.locator("#switches .legend")).to_contain_text("other jobs")
    expect(page.locator("body")).not_to_contain_text(NAME)


def test_the_page_asks_for_a_token_and_says_when_it_is_wrong(service, page):
    page.goto(service.cluster.url)
    for token, where, text in (
        ("wröng", "#problems", "refuses that token"),
        (service.token, "#summary", "Seen as operator"),
    ):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Show the cluster").click()
        expect(page.locator(where)).to_contain_text(text)


def test_a_page_from_another_origin_cannot_act_even_if_it_knows_a_token(service, page, tmp_path):
    job_id = submit(service.operator, "sleep 999")
    page.goto(f"{service.cluster.url}/#token={service.token}")
    expect(page.locator("#summary")).to_contain_text("Seen as operator")
    attack = """async ([url, token]) => Promise.all([
        {mode: "no-cors", credentials: "include"}, {headers: {Authorization: `Bearer ${token}`}},
    ].map((options) => fetch(url, {method: "POST", ...options}).then((r) => r.status, () => 0)))"""
    target = [f"{service.cluster.url}/v1/jobs/{job_id}/cancel", service.token]
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as elsewhere:
        threading.Thread(target=elsewhere.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{elsewhere.server_port}/")
        assert page.evaluate(attack, target) == [0, 0]
        elsewhere.shutdown()
    job = service.operator.job(job_id)
    assert (job["state"], job["reason"]) == ("running", "")
    page.goto(service.cluster.url)
    assert page.evaluate(attack, target)[1] == 200, "the same request works from our own page"


def sign_in(page, service, client=None):
    page.goto(f"{service.cluster.url}/#token={(client or service.operator).token}")
    expect(page.locator("#summary")).to_contain_text("Seen as")


def test_a_jobs_reason_is_the_same_in_its_row_in_the_decisions_and_in_the_status(
    service, page, tmp_path
):
    client = service.tenant()
    sign_in(page, service, client)
    for name, keys in (("served", {}), ("refused", {"max_slots": 0})):
        submit(client, summing(tmp_path), name=name, workers=2, **keys)

    def all_agree(name):
        groups = client.request("GET", "/v1/status")["groups"]
        reason = next((group["reason"] for group in groups if group["job"] == name), "none")
        rows = (page.locator(f"#{part} tr", has_text=name) for part in ("running", "decisions"))
        return all(reason in "".join(row.all_inner_texts()[:1]) for row in rows) and reason

    assert eventually(lambda: all_agree("served"))
    assert eventually(lambda: all_agree("refused")) == "it allows 0 slots, and a lease needs 2"
    page.photograph()


def test_filters_and_paging_reach_every_job(service, page):
    client = service.tenant(max_workers=1)
    client.wait(submit(client, "exit 3", name="the Failure"))
    for _ in range(11):
        client.wait(submit(client, "true", name="fine"))
    for number in range(56):
        submit(client, "sleep 999", name=f"queued {number}")
    sign_in(page, service)
    page.get_by_label("Tenant").select_option(client.name)
    expect(page.locator("#ended")).to_contain_text("1 to 10 of 12")
    page.locator("#ended").get_by_role("button", name="Next").click()
    expect(page.locator("#ended")).to_contain_text("the Failure")
    for first in (11, 21, 31, 41, 51):
        page.locator("#waiting").get_by_role("button", name="Next").click()
        expect(page.locator("#waiting")).to_contain_text(f"{first} to ")
    expect(page.locator("#waiting")).to_contain_text("queued 55")
    page.photograph()
    page.get_by_label("Ended").select_option("failed")
    expect(page.locator("#ended tbody tr")).to_have_count(1)
    page.get_by_label("Name").press_sequentially("UED 54", delay=20)
    expect(page.locator("#waiting tbody a")).to_have_text(["queued 54"])
    expect(page.locator("#ended")).to_contain_text("None matches")


def test_the_tenants_table_has_the_operators_slots(service, page):
    sign_in(page, service)
    beat = BEAT | {"needs": {"max_slots": 77}}
    slots = page.locator("#tenants tr", has_text="operator").locator("[data-label=slots]")
    eventually(
        lambda: service.operator.request("PUT", "/v1/groups/g", beat) and slots.inner_text() == "77"
    )
    service.operator.request("DELETE", "/v1/groups/g")


def test_signing_out_or_a_refused_token_leaves_nothing_in_the_page(service, page):
    client = service.tenant()
    submit(client, "sleep 999", name="private")
    for leave in (
        page.get_by_role("button", name="Sign out").click,
        lambda: service.operator.request("POST", f"/v1/tenants/{client.name}/token"),
    ):
        sign_in(page, service, client)
        expect(page.locator("#running")).to_contain_text("private")
        leave()
        expect(page.get_by_label("Token")).to_be_visible()
        assert "private" not in page.content()
        assert client.name not in page.content()
        assert page.evaluate("sessionStorage.length") == 0


def test_a_redraw_keeps_the_selection(service, page):
    first = submit(service.operator, "sleep 999", name="goes")
    submit(service.operator, "sleep 999", name="selected")
    sign_in(page, service)
    page.locator("#running a", has_text="selected").select_text()
    service.operator.cancel(first)
    submit(service.operator, "sleep 999", name="comes")
    expect(page.locator("#running a")).to_have_text(["selected", "comes"])
    assert page.evaluate("String(getSelection())") == "selected"


def test_a_long_name_and_a_narrow_window_hide_no_column_that_matters(service, page, tmp_path):
    client = service.tenant("t" * 55, max_workers=2)
    submit(client, summing(tmp_path), name="W" * 200, workers=2, steps=10**6, deadline="9d")
    submit(client, "true", name="w" * 200)
    sign_in(page, service)
    expect(page.locator("#running")).to_contain_text("on time")
    for width in (1280, 820, 360):
        page.set_viewport_size({"width": width, "height": 700})
        page.photograph(width)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for label in ("slots", "why", "all-reduce", "steps", "deadline"):
            box = page.locator(f"#running [data-label={label}]").bounding_box()
            assert 0 < box["x"] < box["x"] + box["width"] <= width, (label, width)


def test_a_hung_controller_a_restart_and_an_outage_are_told_as_they_were(home, page, tmp_path):
    with running_service(home) as service:
        submit(service.operator, summing(tmp_path), name="steady", workers=2)
        sign_in(page, service)
        expect(page.locator("#running")).to_contain_text("bit/s")
        service.cluster.send_signal("controller", signal.SIGSTOP)
        expect(page.locator("#problems")).to_contain_text("does not answer. This page is ")
        expect(page.locator("body")).to_have_class("stale")
        page.photograph("hung")

        service.cluster.kill("controller")
        expect(page.locator("body")).not_to_have_class("stale")
        expect(page.locator("#running")).to_contain_text("bit/s")
        expect(page.locator("#running")).not_to_contain_text("when the controller started")
        expect(page.locator("#decisions [data-label=what]")).to_have_text(
            ["the controller started"]
        )

        service.cluster.kill("s1", down_s=999)
        expect(page.locator("#problems")).to_contain_text("it does not answer")
        service.cluster.restart_now("s1")
        expect(page.locator("#switches h3")).to_contain_text("was down for")
        expect(page.locator("#switches .outage")).to_have_count(1)
        for text in ("switch s1 is down: the connection was lost", "switch s1 is back, after"):
            expect(page.locator("#decisions")).to_contain_text(text)
        page.photograph()
