"""In headless Chromium."""

import functools
import http.server
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.jobs import submit, summing

NAME = "<img src=x onerror=\"document.title='run'\">"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH; as root, run `. .ci/services` first")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[only_loopback])


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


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
        page.get_by_role("button").click()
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
