"""Runs the embedded switch and nothing else. This is how `netfold up` starts its switches."""

import argparse
import sys
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from netfold_switch.ports import datagram_port, interface_port, parse_interface
from netfold_switch.switch import run_switch


def _fail(message: str) -> NoReturn:
    print(f"netfold: {message}", file=sys.stderr)
    sys.exit(2)


def main() -> None:
    parser = argparse.ArgumentParser("python -m netfold_switch", description=__doc__)
    parser.add_argument("--host", default="127.0.0.1", help="The address to listen on.")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--port", type=int, help="The UDP port to listen on.")
    where.add_argument("--interface", type=parse_interface, action="append", help="As 1@eth0.")
    parser.add_argument("--p4runtime", required=True, help="host:port or unix:path.")
    parser.add_argument("--loss", type=float, default=0, help="Drop this share of packets.")
    arguments = parser.parse_args()
    if not arguments.interface and not 0 < arguments.port < 2**16:
        _fail(f"--port: {arguments.port} is not from 1 to 65535")
    if not 0 <= arguments.loss <= 0.5:
        _fail(f"--loss: {arguments.loss} is not from 0 to 0.5")
    try:
        ports = [interface_port(*interface) for interface in arguments.interface or []]
        ports = ports or [datagram_port(1, (arguments.host, arguments.port))]
    except OSError as error:
        name = "an interface" if arguments.interface else f"UDP {arguments.host}:{arguments.port}"
        _fail(f"cannot open {name}: {error.strerror or error}")
    try:
        with suppress(KeyboardInterrupt):
            ports = [replace(port, loss=arguments.loss) for port in ports]
            run_switch(ports, arguments.p4runtime, device_id=1, on_ready=lambda: None)
    except OSError as error:
        _fail(str(error))


if __name__ == "__main__":
    main()
