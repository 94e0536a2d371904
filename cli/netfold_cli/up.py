"""`netfold up`: the switches and the controller, in the foreground."""

import signal
from contextlib import ExitStack, suppress
from typing import Annotated, Literal

import typer

from netfold_cli.controller_flags import ControllerFlags, takes_controller_flags
from netfold_cli.printing import print_table


@takes_controller_flags
def up(
    flags: ControllerFlags,
    topology: Annotated[
        str | None, typer.Option(help="Build this network in Mininet, as root: a file, or star:4.")
    ] = None,
    switch: Annotated[Literal["embedded", "bmv2"], typer.Option()] = "embedded",
    prompt: Annotated[bool, typer.Option("--prompt", help="Open Mininet's prompt.")] = False,
) -> None:
    """Run the switches and the controller, and restart a part that dies.

    Stopping it ends the jobs that run on this machine. Those that wait are kept.
    """
    from netfold.home import home_folder
    from netfold.topology import load_topology
    from netfold.units import parse_link_rate_bps
    from netfold_controller.memory.policies.loading import PolicyChoice
    from netfold_controller.processes import exit_on_signals, log_to_stderr
    from netfold_controller.supervisor.cluster import ControllerOptions, running_cluster
    from netfold_controller.supervisor.fabric import Fabric, Loopback, SwitchOptions
    from netfold_controller.switches.p4c import load_program
    from netfold_lab.fabrics.mininet import in_mininet, open_prompt

    log_to_stderr()
    exit_on_signals()
    link_bps = parse_link_rate_bps(flags.link_rate)
    switches = SwitchOptions(switch, flags.slots, link_bps, target=flags.target)
    if policy := PolicyChoice.parse(flags.policy) if flags.policy else None:
        policy.load()  # A bad policy is reported before anything starts.
    service = flags.service_options()
    program = load_program(flags.program, home_folder(), flags.target, switch)
    options = ControllerOptions(policy, program, flags.host, flags.port, service)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        fabric: Fabric
        if topology or prompt or switch == "bmv2":
            emulation = in_mininet(load_topology(topology or "star:4"), switches)
            fabric, net = stack.enter_context(emulation)
        else:
            fabric = Loopback(switches, flags.host)
        cluster = stack.enter_context(running_cluster(fabric, home_folder(), options, quiet=False))
        in_force = cluster.status()["policy"]["name"]
        print(
            f"netfold is up at {cluster.url}, with policy {in_force}. Ctrl-C stops it.", flush=True
        )
        if prompt:
            open_prompt(net, cluster.environment)
            return
        if hosts := fabric.network.hosts:
            rows = [
                (name, h.address, f"nsenter --net={h.namespace} COMMAND")
                for name, h in hosts.items()
            ]
            print_table(["host", "address", "to run a command on it"], rows)
        while True:
            signal.pause()
