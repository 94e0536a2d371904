"""The embedded switch on network interfaces, which a user may have left with their offloads on."""

import subprocess
import sys

import pytest

from netfold_controller.processes import spawn, stop
from netfold_lab.fabrics.namespace import missing_programs, new_namespace
from tests.harness.commands import netfold_command

MISSING = missing_programs("ip", "ethtool")
SEND = "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('10.9.0.2', 9))"


@pytest.mark.skipif(bool(MISSING), reason="; ".join(MISSING))
@pytest.mark.parametrize(("offload", "warnings"), [("on", 1), ("off", 0)])
def test_a_sender_that_leaves_checksums_unfinished_is_reported_once(
    offload, warnings, sockets_folder
):
    with new_namespace() as namespace:
        namespace.ip(
            "link add host type veth peer name port",
            "address add 10.9.0.1/24 dev host",
            "link set lo up",
            "link set host up",
            "link set port up",
            "neigh add 10.9.0.2 lladdr 02:00:00:00:00:02 dev host",
        )
        namespace.run("ethtool", "-K", "host", "tx", offload)
        p4runtime = f"unix:{sockets_folder}/{offload}"
        command = netfold_command("switch", "-i", "3@port", "--p4runtime", p4runtime)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        switch = spawn(namespace.command(*command), **pipes)
        try:
            assert "switch at" in switch.stdout.readline()
            for _ in range(3):  # Starting Python takes longer than the switch takes to read one.
                namespace.run(sys.executable, "-c", SEND)
        finally:
            stop([switch])
        assert switch.communicate()[1].count("port 3 uses checksum offload") == warnings
