import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from netfold_controller.api.limits import MAX_REQUEST_BYTES
from tests.harness.jobs import BEAT, first_line, submit
from tests.harness.waiting import eventually

SECRET = "hush"
SPEC = {"name": "mine", "command": "true", "workers": 1, "launcher": "plain"}
BODIES = {
    "/v1/jobs": SPEC,
    "/v1/forecasts": SPEC,
    "/v1/groups/{group_id}": BEAT,
    "/v1/policy": {"name": "static"},
    "/v1/tenants": {"name": "made"},
    "/v1/tenants/{name}": {"weight": 1000},
}


@pytest.fixture
def victim(service):
    """A tenant with a job that runs, a job that has ended, a log and a lease."""
    client = service.tenant(SECRET)
    client.wait(submit(client, "true", name=SECRET))
    client.job_id = submit(client, f"echo {SECRET} $NETFOLD_TOKEN; exec sleep 999", name=SECRET)
    client.job_token = first_line(client, client.job_id).split()[1]
    as_job = service.client(client.job_token)
    eventually(lambda: as_job.request("PUT", "/v1/groups/g", BEAT)["lease"], "a lease")
    return client


def call_every_route(service, token, job_id="1", name="a", headers=None):
    routes = service.operator.request("GET", "/openapi.json")["paths"]
    assert len(routes) > 15
    answers = {}
    for route, methods in routes.items():
        path = route.format(job_id=job_id, group_id="g", name=name)
        for method in map(str.upper, methods):
            body = BODIES.get(route) if method != "GET" else None
            answers[method, route] = service.raw(method, path, token, body, headers)[:2]
    return answers


def allowed(answers):
    return {route for route, (status, _) in answers.items() if status not in (401, 403)}


@pytest.mark.parametrize("token", [None, "nf_wrong", "é"])
def test_without_a_token_only_health_and_the_dashboards_files_answer(service, token):
    assert allowed(call_every_route(service, token)) == {("GET", "/health")}
    for path in ("/", "/dashboard.js", "/dashboard.css"):
        assert service.raw("GET", path, token)[0] == 200
    for path in ("/docs", "/index.html", "/../token", "/health/../v1/status", "/v1/jobs/"):
        assert service.raw("GET", path, token)[0] == 401
    assert service.raw("POST", "/v1/jobs", token, b"{not json")[0] == 401


def test_another_tenants_token_reveals_nothing_and_changes_nothing(service, victim):
    other = service.tenant()
    answers = call_every_route(service, other.token, victim.job_id, victim.name)
    assert not [route for route, (_, text) in answers.items() if SECRET in text]
    assert SECRET not in service.raw("GET", f"/v1/jobs?tenant={victim.name}", other.token)[1]
    for (method, route), (status, text) in answers.items():
        if "{job_id}" in route:
            absent = service.raw(method, route.format(job_id="999999"), other.token)[1]
            assert (status, text) == (404, absent.replace("999999", victim.job_id))
    for_the_operator = {route for route in answers if re.search("tenants|policy|metrics", route[1])}
    assert allowed(answers) & for_the_operator == {("GET", "/v1/tenants")}
    job = victim.job(victim.job_id)
    assert (job["state"], job["reason"], job["slots"] > 0) == ("running", "", True)
    for path in ("/v1/status", "/v1/overview", "/v1/history", "/v1/usage", "/v1/jobs"):
        assert SECRET in service.raw("GET", path, victim.token)[1]


def test_a_jobs_token_is_good_only_for_its_own_leases_and_ends_with_it(service, victim):
    sibling = submit(victim, "echo $NETFOLD_TOKEN; exec sleep 999")
    token, groups = first_line(victim, sibling), "/v1/groups/{group_id}"
    answers = call_every_route(service, token, sibling, victim.name)
    assert allowed(answers) == {("GET", "/health"), ("PUT", groups), ("DELETE", groups)}
    assert victim.job(victim.job_id)["slots"], "the group of the same id is another job's"
    victim.cancel(sibling)
    victim.wait(sibling)
    assert service.raw("PUT", "/v1/groups/g", token, BEAT)[0] == 401


def test_a_request_from_another_origins_page_is_refused_even_with_a_token(service):
    for origin in ("http://localhost:1", "null"):
        assert (
            allowed(call_every_route(service, service.token, headers={"Origin": origin})) == set()
        )
    own = {"Origin": service.cluster.url}
    status, _, headers = service.raw("GET", "/v1/jobs", service.token, headers=own)
    assert status == 200
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]


def test_an_oversized_request_is_refused_before_it_is_sent(service):
    length = {"Content-Length": str(MAX_REQUEST_BYTES + 1)}
    status, text, _ = service.raw("POST", "/v1/jobs", service.token, headers=length)
    assert (status, str(MAX_REQUEST_BYTES) in text) == (413, True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (SPEC | {"wrokers": 2}, "wrokers: unknown key; did you mean 'workers'?"),
        (SPEC | {"workers": True}, "expected a number"),
        (SPEC | {"name": "a\nb"}, "one line of text"),
        (SPEC | {"command": "\ud800"}, "command"),
        (SPEC | {"\ud800": 1}, "surrogates"),
        (SPEC | {"command": ["a\0b"]}, "NUL"),
        (SPEC | {"deadline": "9999-12-31T23:59-23:00"}, "deadline"),
        (SPEC | {"version": 2}, "version"),
        (b'{"name": "a", "command": "a", "workers": 1, "time_limit": NaN}', "time_limit"),
        (b"[" * 100_000, "body"),
    ],
    ids=range(10),
)
def test_a_wrong_body_is_refused_with_its_cause(service, body, message):
    status, text, _ = service.raw("POST", "/v1/jobs", service.token, body)
    assert status in (400, 422)
    assert message in json.loads(text)["detail"]


def test_the_largest_job_that_is_accepted_can_be_read_back_and_run(service):
    size = 2**16
    while True:
        body = SPEC | {"environment": {"A": "x" * size}}
        status, text, _ = service.raw("POST", "/v1/jobs", service.token, body)
        if "64 KiB" not in text:
            break
        size -= 4
    assert (status, size > 65_000) == (201, True)
    assert service.operator.wait(json.loads(text)["id"])["state"] == "succeeded"


def test_a_submission_that_is_sent_twice_makes_one_job_for_each_tenant(service):
    one, other = service.tenant(), service.tenant()
    ids = [client.request("POST", "/v1/jobs?key=k", SPEC)["id"] for client in (one, one, other)]
    assert ids[0] == ids[1] != ids[2]


def test_metrics_keep_a_jobs_name_as_text_and_have_a_token_that_does_nothing_else(service):
    client, name = service.tenant(), 'a"} 1\nfake_metric{x="\\'
    token = (service.cluster.home / "metrics-token").read_text().strip()
    assert allowed(call_every_route(service, token)) == {("GET", "/health"), ("GET", "/metrics")}
    eventually(lambda: client.request("PUT", "/v1/groups/g", BEAT | {"job": name})["lease"])
    families = text_string_to_metric_families(service.raw("GET", "/metrics", token)[1])
    samples = {family.name: family.samples for family in families}
    client.request("DELETE", "/v1/groups/g")
    [slots] = (s for s in samples["netfold_job_slots"] if s.labels["tenant"] == client.name)
    assert (slots.labels["name"], slots.value > 0) == (name, True)
    assert samples["netfold_switch_slots"][0].value == 1200
    assert "fake_metric" not in samples
