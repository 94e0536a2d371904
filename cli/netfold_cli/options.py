"""Options that several commands share."""

import logging
from pathlib import Path
from typing import Annotated

import typer

Host = Annotated[str, typer.Option(metavar="ADDR", help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
Slots = Annotated[int, typer.Option(min=0, help="Of each switch's memory, at 1,280 bytes a slot.")]
PolicyText = Annotated[
    str | None,
    typer.Option(
        "--policy",
        metavar="POLICY",
        help="static, fcfs, fair, jct, deadline, module:Name or a policy file."
        " Parameters follow, as in fair,threshold=0.1.",
    ),
]
ProgramPath = Annotated[
    Path | None,
    typer.Option(
        "--program",
        metavar="JSON",
        help="p4c's output for your edit of the program, with NAME.p4info.txtpb beside it;"
        " or the .p4 file itself, if p4c is installed.",
    ),
]
LinkRate = Annotated[
    str, typer.Option(metavar="RATE", help="Of the hosts' links, for the policy's model.")
]


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.INFO)
