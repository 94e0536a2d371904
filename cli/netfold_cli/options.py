"""The options that several commands share: where to listen, and which program to run."""

from pathlib import Path
from typing import Annotated, Literal

import typer

Host = Annotated[str, typer.Option(metavar="ADDR", help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
TlsCert = Annotated[Path | None, typer.Option(metavar="PEM", help="Serve with TLS.")]
TlsKey = Annotated[Path | None, typer.Option(metavar="PEM", help="The certificate's key.")]
ProgramFile = Annotated[
    Path | None,
    typer.Option(
        "--program",
        metavar="JSON",
        help="p4c's output for your edit of the program, with NAME.p4info.txtpb beside it;"
        " or the .p4 file itself, if p4c is installed; or a chip's binary.",
    ),
]
Target = Annotated[
    Literal["v1model", "tofino"],
    typer.Option("--target", case_sensitive=False, help="The architecture of the program."),
]
