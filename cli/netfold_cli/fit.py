"""`netfold fit`: the chip resources that the Tofino program uses, as p4c reports them."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from netfold_cli.printing import JsonFlag, print_json, print_table


def fit(
    chip: Annotated[Literal["tofino", "tofino2"], typer.Option()] = "tofino",
    program: Annotated[
        Path | None, typer.Option(metavar="P4", help="Your edit of tna/netfold.p4.")
    ] = None,
    slots: Annotated[
        int | None, typer.Option(min=2, max=2**15 - 2, help="Override the program's slots.")
    ] = None,
    search: Annotated[bool, typer.Option(help="Compile again to find the most slots.")] = True,
    p4info: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the P4Info, for the controller.")
    ] = None,
    device_config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save what bf_switchd loads, with its P4Info beside it."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compile the Tofino program, and report the stages, memory and ALUs that it takes."""
    from netfold.errors import NetfoldError
    from netfold.files import read_text
    from netfold_controller.switches import tofino
    from netfold_controller.switches.tools import CompileError
    from netfold_lab.fabrics.namespace import missing_programs, require

    def print_progress(text: str) -> None:
        print(text, file=sys.stderr)

    source = program or tofino.SOURCE
    read_text(source)  # An unreadable file is reported before a missing compiler is.
    require(missing_programs(*tofino.TOOLS, root=False))
    print_progress(f"compiling for {chip}, which takes a minute or two")
    try:
        with tofino.building(chip, source, slots) as build:
            report = build.report()
            if p4info:
                build.save_p4info(p4info)
            if device_config:
                build.save_device_config(device_config)
    except CompileError as error:  # That a program does not fit is a finding, and not bad input.
        raise NetfoldError(str(error)) from None
    for warning in report.warnings:
        print_progress(f"netfold: {warning}")
    max_slots = tofino.find_max_slots(report, source, print_progress) if search else None
    if as_json:
        print_json({"version": tofino.FORMAT_VERSION, **asdict(report), "most_slots": max_slots})
        return
    sizes = f"{report.slots:,} slots of {report.lanes} lanes and {report.ranks} ranks"
    if max_slots:
        sizes += f"; the most that fit is {max_slots:,}"
    print(f"It fits {chip} with {sizes}.\n")
    uses = {
        "stages": report.stages,
        "stateful ALUs": report.stateful_alus,
        "SRAMs": report.srams,
        "map RAMs": report.map_rams,
        "TCAMs": report.tcams,
    }
    print_table(
        ["of one pipe", ">used", ">of", ">share"],
        ((name, use.used, use.of, f"{use.used / use.of:.0%}") for name, use in uses.items()),
    )
    passes = ", ".join(f"{count} for a {kind}" for kind, count in report.passes.items())
    print(f"\nPasses: {passes}, and one more for a packet from another pipe.")
