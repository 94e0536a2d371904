"""`netfold trace` and `netfold slots`: what a program does to a packet, and what it has summed."""

import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from netfold.errors import InputError, NetfoldError
from netfold_cli.options import ProgramFile, Target
from netfold_cli.printing import JsonFlag, print_json, print_table

_Network = Annotated[
    Path | None, typer.Option(help="The controller's network file.  [default: netfold up's]")
]
_SwitchName = Annotated[str | None, typer.Option(metavar="NAME", help="If there are several.")]
_LANES_SHOWN = 3


def trace(
    frame: Annotated[
        str | None,
        typer.Argument(help="A pcap file, or a frame in hex.  [default: one that completes a sum]"),
    ] = None,
    number: Annotated[int, typer.Option(min=1, help="Which frame of the pcap file.")] = 1,
    port: Annotated[int, typer.Option(min=0, max=510, help="By which the frame enters.")] = 1,
    program: ProgramFile = None,
    target: Target = "v1model",
    live: Annotated[
        bool, typer.Option("--live", help="Copy the running switch's program and entries.")
    ] = False,
    switch: _SwitchName = None,
    network: _Network = None,
) -> None:
    """Show one packet's way through the parser and the tables, on a switch in memory."""
    from netfold_controller.switches.p4c import load_program
    from netfold_lab.inspection import trace as tracing
    from netfold_lab.inspection.reader import find_switch, reading

    is_live = bool(live or switch or network)
    if is_live and (program or not frame):
        raise InputError("a trace of a running switch needs a frame, and takes no --program")
    arrival = (port, tracing.read_frame(frame, number)) if frame else tracing.sample_contribution(1)
    if is_live:
        with reading(find_switch(network, switch)) as reader:
            tracer = tracing.copy_of(reader)
    else:
        with tempfile.TemporaryDirectory() as folder:
            tracer = tracing.with_sample_lease(load_program(program, Path(folder), target))
    print(*tracer.trace(*arrival), sep="\n")


def slots(
    lease: Annotated[
        str | None, typer.Argument(help="A lease's id, or its job's name.  [default: the only one]")
    ] = None,
    first: Annotated[int, typer.Option(min=0, help="Counted from the region's start.")] = 0,
    count: Annotated[int, typer.Option(min=1)] = 32,
    register: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also show this register, which is indexed by slot."),
    ] = None,
    switch: _SwitchName = None,
    network: _Network = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what a lease's slots hold on the embedded switch."""
    from netfold_lab.inspection.reader import find_switch, reading
    from netfold_lab.inspection.slots import installed_regions, read_slots

    with reading(find_switch(network, switch)) as reader:
        regions = installed_regions(reader)
        region = regions[_choose_lease(lease, list(regions))]
        wanted = range(region.starts)[first : first + count]
        found = read_slots(reader, region, wanted, register or [])
    if as_json:
        contents = [asdict(slot) for slot in found]
        print_json({"version": 1, "lease": region.lease, "base": region.base, "slots": contents})
        return
    print(
        f"Lease {region.lease} starts at slot {region.base}, and has used {len(found)} of the"
        f" {len(wanted)} slots that were read.\n"
    )
    rows = (
        (
            slot.slot,
            slot.seq,
            ",".join(map(str, slot.counted)),
            ",".join(map(str, slot.awaited)) or "-",
            slot.exponent,
            " ".join(f"{lane:08x}" for lane in slot.lanes[:_LANES_SHOWN]) or "none",
            *slot.registers.values(),
        )
        for slot in found
    )
    own = [f">{name}" for name in register or []]
    print_table([">slot", ">seq", "counted", "awaited", ">exponent", "first lanes", *own], rows)


def _choose_lease(given: str | None, installed: list[int]) -> int:
    from netfold.controller_client import ControllerClient

    jobs: dict[int, str] = {}
    with suppress(NetfoldError):  # Without its controller, a lease is known only by its id.
        status = ControllerClient().request("GET", "/v1/status")
        jobs = {lease["id"]: lease["job"] for lease in status["leases"]}
    matching = [lease for lease in installed if given in (None, str(lease), jobs.get(lease))]
    if len(matching) == 1:
        return matching[0]
    if not installed:
        raise NetfoldError("the switch holds no lease")
    choices = ", ".join(
        f"{lease} ({jobs.get(lease, 'unnamed')})" for lease in matching or installed
    )
    raise InputError(f"give one of these leases: {choices}")
