import json

import grpc
import pytest
from finsy.proto import p4r, p4r_grpc

from netfold.controller_client import NoControllerError
from netfold.home import address_file, token_file
from netfold.jobs import Client
from netfold_controller.processes import free_port, spawn, stop
from tests.harness.commands import netfold_command, run_netfold
from tests.harness.jobs import lines, submit, summing
from tests.harness.waiting import eventually


def test_a_job_sums_with_tls_on_the_api_and_both_ways_on_p4runtime(pem, tmp_path, monkeypatch):
    p4runtime, udp_port = f"127.0.0.1:{free_port()}", free_port()
    own = "--tls-cert", pem["cert"], "--tls-key", pem["key"], "--p4runtime", p4runtime
    to_switch = [f"--p4runtime-{name}={pem[name]}" for name in ("ca", "cert", "key")]
    parts = [
        spawn(netfold_command("switch", *own, "--tls-ca", pem["ca"], "--port", udp_port)),
        spawn(
            netfold_command(
                "controller", *own, *to_switch, f"--switch-address=127.0.0.1:{udp_port}"
            )
        ),
    ]
    try:
        eventually(lambda: address_file().exists() or parts[1].poll())
        url = address_file().read_text().strip()
        assert url.startswith("https://")
        with Client() as client:
            eventually(lambda: client.request("GET", "/health")["healthy"])
            job_id = submit(client, summing(tmp_path, steps=5), workers=2)
            assert client.wait(job_id)["state"] == "succeeded"
            assert json.loads(lines(client, job_id)[0])["switch_bytes"] > 0

        token = token_file().read_text()
        monkeypatch.setenv("NETFOLD_HOME", str(tmp_path / "another machine"))
        with pytest.raises(NoControllerError, match=r"not trusted.*NETFOLD_CA"):
            Client(url, token).jobs()
        monkeypatch.setenv("NETFOLD_CA", str(pem["ca"]))
        assert len(Client(url, token).jobs()) == 1

        nameless = grpc.ssl_channel_credentials(pem["ca"].read_bytes())
        for channel in (grpc.insecure_channel(p4runtime), grpc.secure_channel(p4runtime, nameless)):
            with channel, pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
                p4r_grpc.P4RuntimeStub(channel).Capabilities(p4r.CapabilitiesRequest(), timeout=30)
    finally:
        stop(parts)


def test_a_key_that_is_not_the_certificates_is_named_at_the_start(pem):
    result = run_netfold("up", "--tls-cert", pem["cert"], "--tls-key", pem["ca-key"])
    assert result.returncode == 2
    assert f"{pem['ca-key']}: it is not the key of {pem['cert']}" in result.stderr
