"""Puts the commands together. Each imports what it needs when it runs, so `--help` is quick."""

import sys

import typer

from netfold.errors import InputError, NetfoldError
from netfold_cli.backup import backup
from netfold_cli.bench import bench
from netfold_cli.commands import add_commands
from netfold_cli.controller import controller
from netfold_cli.demo import demo
from netfold_cli.doctor import doctor
from netfold_cli.fit import fit
from netfold_cli.inspection import slots, trace
from netfold_cli.jobs import cancel, history, logs, ps, wait
from netfold_cli.lab import lab
from netfold_cli.place import place
from netfold_cli.plan import plan
from netfold_cli.policy import policy
from netfold_cli.profile import profile
from netfold_cli.simulate import generate, simulate
from netfold_cli.status import status
from netfold_cli.submit import SubmitCommand, submit
from netfold_cli.switch import switch
from netfold_cli.tenant import tenant
from netfold_cli.top import dashboard, top
from netfold_cli.topology import topology
from netfold_cli.tune import tune
from netfold_cli.up import up

app = typer.Typer(
    help="In-network all-reduce for shared training clusters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# `netfold --help` lists the commands in this order.
add_commands(app, demo, doctor, up, switch, controller, status, policy, fit, trace, slots, lab)
add_commands(app, submit, cls=SubmitCommand)
add_commands(app, ps, logs, wait, cancel, top, dashboard, history, backup)
add_commands(app, simulate, tune, generate, topology, profile, plan, place)
app.add_typer(tenant, name="tenant")
app.add_typer(bench, name="bench")


def main() -> None:
    """Runs a command. An expected error is printed, and exits with 2 for bad input or else 1."""
    try:
        app(prog_name="netfold")
    except NetfoldError as error:
        print(f"netfold: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
