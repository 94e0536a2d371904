"""Runs a compiler or an assembler on a user's P4 source."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from netfold.errors import InputError, NetfoldError

_MAX_LINES = 40


class CompileError(InputError):
    """A tool rejected the program, or could not fit it. The message has the tool's errors."""


def run_tool(command: Sequence[str | Path], source: Path, folder: Path) -> str:
    """Runs the command in `folder`, and returns its warnings. A missing tool is a NetfoldError."""
    if not shutil.which(command[0]):
        raise NetfoldError(f"{command[0]} is not on PATH; see https://github.com/p4lang/p4c")
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode:
        # Many warnings may come before the first error.
        first = re.search(r"^.*\berror\b", result.stderr, re.M)
        lines = result.stderr[first.start() if first else 0 :].strip().splitlines()
        raise CompileError("\n".join([f"{source}: it does not compile:", *lines[:_MAX_LINES]]))
    return result.stderr
