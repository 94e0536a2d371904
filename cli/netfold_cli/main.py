"""Puts the commands together. Each imports what it needs when it runs, so `--help` is quick."""

import sys

import typer

from netfold.errors import InputError, NetfoldError
from netfold_cli.topology import topology

app = typer.Typer(
    help="In-network all-reduce for shared training clusters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(topology)


@app.callback()
def _root() -> None:
    pass


def main() -> None:
    try:
        app(prog_name="netfold")
    except NetfoldError as error:
        print(f"netfold: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
