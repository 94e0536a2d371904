"""Every route gets values that are generated from its OpenAPI schema, the extremes included."""

import json
from urllib.parse import quote, urlencode

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.harness.extremes import extreme_numbers
from tests.harness.jobs import BEAT, running_service, submit
from tests.harness.waiting import eventually

ODD_TEXT = ["", " ", "\0", "\ud800", "%", "../..", "9" * 30, "1e400", "0001-01-01", "é" * 5000]
# These pass the checks that a schema cannot express, so that the routes behind them are reached.
LIKELY = {
    "host": ["127.0.0.1", "10.0.0.1"],
    "job_id": ["1", "2", "3", "9" * 18],
    "group_id": ["g", "h", "i"],
    "name": ["sparring", "fair", "job"],
    "deadline": ["1h", "1e-320s", "2199-12-31T00:00", "0001-01-01T00:00+23:59", "1e300"],
    "workers": [1, 2],
    "command": ["true"],
    "since": ["0001-01-01", "9999-12-31"],
    "cursor": ["0", "9" * 18],
    "block_bytes": [256, 1280, 8192],
}
JUNK = st.sampled_from([None, True, -1, 2**70, 1e308, float("nan"), [], {}, [[]], *ODD_TEXT])


def values(schema, document, name=""):
    if reference := schema.get("$ref"):
        return values(document["components"]["schemas"][reference.split("/")[-1]], document, name)
    if name in LIKELY:
        return st.sampled_from(LIKELY[name])
    if "anyOf" in schema:
        return st.one_of(*(values(each, document) for each in schema["anyOf"]))
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    match schema.get("type"):
        case "object" if "properties" in schema:
            fields = {key: values(s, document, key) for key, s in schema["properties"].items()}
            required = {key: fields.pop(key) for key in schema.get("required", ())}
            return st.fixed_dictionaries(required, optional=fields)
        case "object":
            return st.dictionaries(st.sampled_from(["A", "threshold"]), JUNK, max_size=2)
        case "array":
            least = schema.get("minItems", 0)
            return st.lists(values(schema["items"], document), min_size=least, max_size=least + 2)
        case "integer" | "number" as kind:
            return extreme_numbers(schema, whole=kind == "integer")
        case "boolean":
            return st.booleans()
        case "null":
            return st.none()
        case "string":
            return st.text(max_size=8) | st.sampled_from(ODD_TEXT)
    return extreme_numbers({"minimum": 0}) | st.sampled_from(ODD_TEXT)


@st.composite
def requests(draw, route, operation, document):
    parts = {"path": {}, "query": {}, "body": None}
    for parameter in operation.get("parameters", ()):
        if parameter["required"] or draw(st.booleans()):
            value = draw(values(parameter["schema"], document, parameter["name"]))
            parts[parameter["in"]][parameter["name"]] = value
    if content := operation.get("requestBody"):
        parts["body"] = draw(values(content["content"]["application/json"]["schema"], document))
    # One request in four has a value that its schema does not allow.
    if (filled := [part for part in parts.values() if part]) and not draw(st.integers(0, 3)):
        part = draw(st.sampled_from(filled))
        part[draw(st.sampled_from(sorted(part)))] = draw(JUNK)
    for part in filled:
        part |= {"wait_s": 0} if part.get("wait_s") in (1, 2) else {}
    path = {key: quote(str(v), safe="", errors="replace") for key, v in parts["path"].items()}
    query = urlencode(parts["query"], errors="replace")
    return f"{route.format(**path)}?{query}", parts["body"] and json.dumps(parts["body"]).encode()


@pytest.mark.parametrize("role", ["tenant", "operator"])
def test_no_request_gets_a_500_ends_the_controller_or_affects_another_tenant(role, home):
    with running_service(home, policy="deadline", seats=2) as service:
        service.operator.request("POST", "/v1/tenants", {"name": "sparring"})
        honest, beat = service.tenant(), BEAT | {"needs": {"max_slots": 100}}
        # It has every seat, so that no generated command is ever run.
        job_id = submit(honest, "sleep 999", workers=2)
        eventually(lambda: honest.job(job_id)["state"] == "running")
        token = service.tenant().token if role == "tenant" else service.token
        document = service.operator.request("GET", "/openapi.json")
        pid, accepted = service.cluster.pids["controller"], set()

        def honest_lease():
            return honest.request("PUT", "/v1/groups/g", beat)["lease"]

        def check(method, route, operation):
            @settings(
                max_examples=60 if "requestBody" in operation else 12,
                deadline=None,
                database=None,
                derandomize=True,
                suppress_health_check=list(HealthCheck),
            )
            @given(requests(route, operation, document))
            def send(request):
                status, text, _ = service.raw(method, request[0], token, request[1])
                assert status < 500, text
                accepted.update([route] if status < 300 else [])
                honest_lease()

            send()

        window = eventually(honest_lease)["window"]
        for route, methods in document["paths"].items():
            for method, operation in methods.items():
                if role == "tenant" or not route.endswith("/cancel"):
                    check(method.upper(), route, operation)
            for report in ("/v1/status", "/v1/overview", "/v1/jobs", "/metrics"):
                assert service.raw("GET", report, service.token)[0] == 200
        assert accepted >= {"/v1/groups/{group_id}", "/v1/jobs", "/v1/forecasts"}
        assert service.cluster.pids["controller"] == pid
        assert "Traceback" not in (home / "cluster.log").read_text()
        assert service.cluster.status()["problems"] == []
        assert honest.job(job_id)["state"] == "running"
        if role == "tenant":
            assert eventually(honest_lease)["window"] == window
