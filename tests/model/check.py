"""Checks protocol.pml with Spin: python -m tests.model.check RANKS WINDOW BLOCKS MISHAPS"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

MODEL = Path(__file__).with_name("protocol.pml")
# The first search finds wrong sums and deadlocks. The model has no progress labels, so the second
# finds any run that goes on for ever.
_SEARCHES = {"safety": (["-DSAFETY"], []), "termination": (["-DNP"], ["-l"])}


class Size(NamedTuple):
    ranks: int
    window: int
    blocks: int
    mishaps: int


class Verdict(NamedTuple):
    states: int
    error: str


def check(size, search, planted=None):
    defined = [f"-D{name.upper()}={value}" for name, value in size._asdict().items()]
    defined += [f"-D{planted}"] if planted else []
    built_with, run_with = _SEARCHES[search]
    with tempfile.TemporaryDirectory() as folder:
        for command in (
            ["spin", *defined, "-a", MODEL],
            ["cc", "-O1", "-w", "-DCOLLAPSE", "-DMEMLIM=4096", *built_with, "pan.c", "-o", "pan"],
            ["./pan", "-n", *run_with],
        ):
            printed = subprocess.check_output(command, cwd=folder, text=True)
    error = re.search(r"^pan:1: (.*)", printed, re.MULTILINE)
    if not error and re.search("not completed|depth too small", printed):
        raise RuntimeError(f"the search was cut short:\n{printed}")
    states = re.search(r"([\d.e+]+) states, stored", printed)[1]
    return Verdict(int(float(states)), error[1] if error else "")


if __name__ == "__main__":
    verdicts = {search: check(Size(*map(int, sys.argv[1:])), search) for search in _SEARCHES}
    for search, (states, error) in verdicts.items():
        print(f"{search}: {states:,} states, {error or 'no error'}")
    sys.exit(any(verdict.error for verdict in verdicts.values()))
