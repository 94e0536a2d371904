"""Adds functions to a program as its commands."""

from collections.abc import Callable
from typing import Any

import typer


def add_commands(app: typer.Typer, *commands: Callable[..., None], **options: Any) -> None:
    """A list of commands would cut a summary short, but it wraps one that it is given."""
    for command in commands:
        summary = (command.__doc__ or "").partition("\n")[0]
        app.command(short_help=summary, **options)(command)
