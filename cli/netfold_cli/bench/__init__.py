"""`netfold bench`: every benchmark. docs/benchmarks/ has their methods and figures."""

import typer

from netfold_cli.bench import collectives, jobs, mapper, mixes, numbers, sharing, simulator
from netfold_cli.commands import add_commands

bench = typer.Typer(help="Time netfold beside its peers, in one run.", no_args_is_help=True)
for _module in (collectives, numbers, sharing, jobs, simulator, mixes, mapper):
    add_commands(bench, *_module.COMMANDS)
