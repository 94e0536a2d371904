"""`netfold switch`: the embedded switch alone."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from netfold.errors import InputError
from netfold_cli.options import Host, Port, TlsCert, TlsKey


def switch(
    host: Host = "127.0.0.1",
    port: Port = 0,
    p4runtime: Annotated[
        str | None,
        typer.Option(metavar="ADDR", help="host:port or unix:path.  [default: loopback]"),
    ] = None,
    device_id: Annotated[int, typer.Option(min=0)] = 1,
    interface: Annotated[
        list[str] | None,
        typer.Option(
            "--interface", "-i", metavar="N@NAME", help="Use interfaces, as BMv2 does, not UDP."
        ),
    ] = None,
    offload: Annotated[bool, typer.Option(help="Use the kernel's segmentation offload.")] = True,
    loss: Annotated[
        float, typer.Option(min=0, max=0.5, help="Drop this share of packets at random, each way.")
    ] = 0,
    save_addresses: Annotated[
        bool,
        typer.Option(
            "--card/--no-card",
            help="Leave its addresses in NETFOLD_HOME, for `netfold controller`.",
        ),
    ] = True,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_ca: Annotated[
        Path | None,
        typer.Option(metavar="PEM", help="Accept only controllers that this CA signed."),
    ] = None,
) -> None:
    """Run the embedded switch alone. Ranks send to its UDP port; P4Runtime programs it."""
    from netfold_controller.supervisor.standalone_switch import (
        choose_switch_addresses,
        save_switch_addresses,
    )
    from netfold_controller.tls import check_tls_files
    from netfold_switch.p4runtime.server import Tls
    from netfold_switch.ports import datagram_port, interface_port, parse_interface
    from netfold_switch.switch import run_switch

    if tls_ca and not tls_cert:
        raise InputError("--tls-ca needs --tls-cert and --tls-key")
    check_tls_files(tls_cert, tls_key, tls_ca)
    files = [path.read_bytes() for path in (tls_cert, tls_key, tls_ca) if path]
    config = choose_switch_addresses(host, port, p4runtime, device_id, reuse_saved=save_addresses)
    where = " ".join(interface or [f"UDP {config.address}:{config.udp_port}"])
    try:
        ports = [interface_port(*parse_interface(text)) for text in interface or []]
        ports = ports or [datagram_port(1, (str(config.address), config.udp_port), offload)]
    except ValueError as error:
        raise InputError(f"--interface: {error}") from None
    except OSError as error:
        raise InputError(f"cannot open {where}: {error.strerror or error}") from None
    ports = [replace(each, loss=loss) for each in ports]

    def announce() -> None:
        if save_addresses:
            if not interface:
                save_switch_addresses(config)
            print(f"switch at {where}, P4Runtime at {config.p4runtime}", flush=True)

    try:
        with suppress(KeyboardInterrupt):
            run_switch(ports, config.p4runtime, device_id, announce, Tls(*files) if files else None)
    except OSError as error:
        raise InputError(str(error)) from None
