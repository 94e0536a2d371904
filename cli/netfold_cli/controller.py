"""`netfold controller`: the controller alone."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from netfold.errors import InputError
from netfold_cli.controller_flags import ControllerFlags, takes_controller_flags
from netfold_cli.options import TlsKey


@takes_controller_flags
def controller(
    flags: ControllerFlags,
    p4runtime: Annotated[
        str | None, typer.Option(metavar="ADDR", help="Of the switch.  [default: netfold switch's]")
    ] = None,
    switch_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where ranks send to that switch.")
    ] = None,
    p4runtime_ca: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Use TLS, and trust this for the switch.")
    ] = None,
    p4runtime_cert: Annotated[
        Path | None, typer.Option(metavar="PEM", help="To prove ourselves to the switch.")
    ] = None,
    p4runtime_key: TlsKey = None,
    device_id: Annotated[int, typer.Option(min=0)] = 1,
    network: Annotated[
        Path | None, typer.Option(help="A file of several switches, their hosts and topology.")
    ] = None,
    socket: Annotated[Path | None, typer.Option(help="Also listen on this Unix socket.")] = None,
) -> None:
    """Run the controller alone, attached to any P4Runtime switch. Jobs outlive it."""
    from netfold.files import Document
    from netfold.home import home_folder
    from netfold.units import parse_link_rate_bps
    from netfold_controller.memory.policies.loading import PolicyChoice
    from netfold_controller.network import Network, SwitchConfig, SwitchTls, read_network
    from netfold_controller.processes import exit_on_signals, log_to_stderr
    from netfold_controller.serving import serve
    from netfold_controller.supervisor.standalone_switch import load_switch_addresses
    from netfold_controller.switches.p4c import load_program

    log_to_stderr()
    exit_on_signals()
    if bool(p4runtime) != bool(switch_address) or (network and p4runtime):
        raise InputError("give both --p4runtime and --switch-address, or else --network")
    if (p4runtime_cert or p4runtime_key) and not p4runtime_ca:
        raise InputError("--p4runtime-cert and --p4runtime-key need --p4runtime-ca")
    if network and p4runtime_ca:
        raise InputError("with --network, give each switch its `tls` in that file")
    service = flags.service_options()
    if network:
        described = read_network(network)
    else:
        if p4runtime:
            address, _, udp_port = (switch_address or "").rpartition(":")
            fields = {
                "address": address,
                "udp_port": udp_port,
                "p4runtime": p4runtime,
                "device_id": device_id,
            }
            switch = Document(fields, "--switch-address").parse(SwitchConfig)
        else:
            switch = load_switch_addresses()
        files = {"ca": p4runtime_ca, "cert": p4runtime_cert, "key": p4runtime_key}
        tls = Document(files, "--p4runtime-cert").parse(SwitchTls) if p4runtime_ca else None
        switch = switch.model_copy(update={"slots": flags.slots, "tls": tls})
        link_bps = parse_link_rate_bps(flags.link_rate)
        described = Network(switches={"s1": switch}).model_copy(update={"link_bps": link_bps})
    policy = PolicyChoice.parse(flags.policy) if flags.policy else None
    with suppress(KeyboardInterrupt):
        program = load_program(flags.program, home_folder(), flags.target)
        serve(described, program, policy, (flags.host, flags.port), socket, service)
