"""Runs a libFuzzer target under the sanitizers: python -m tests.fuzz.guided.run TARGET SECONDS

An input that fails is left in the current folder. Give its path in place of SECONDS to replay it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fuzz.guided import switch_source
from tests.seeded.switch import PROGRAM, TOFINO

FOLDER = Path(__file__).parent
_SWITCH_PROGRAMS = {"switch_packets": PROGRAM, "tofino_packets": TOFINO}
TARGETS = ["rank_packets", "ring_frames", "host_records", *_SWITCH_PROGRAMS]
_RANK = FOLDER.parents[2] / "worker_lib/netfold/collective"
_SWITCH = FOLDER.parents[2] / "softswitch/netfold_switch/native"
_FLAGS = "-O1 -g -ffp-contract=off -fno-sanitize-recover=all"
_FLAGS += " -fsanitize=fuzzer,address,undefined,float-cast-overflow"


def _clang(*arguments):
    subprocess.run(["clang", *_FLAGS.split(), *arguments], check=True)


def _switch_arguments(program, folder):
    switch_source.write(program, folder)
    is_old = subprocess.getoutput("clang -dumpversion").startswith("14.")
    pointers = ["-mllvm", "-opaque-pointers"] if is_old else []
    _clang(*pointers, "-Wno-override-module", "-c", folder / "program.ll", "-o", folder / "p4.o")
    sources = [source for source in _SWITCH.glob("*.c") if source.name != "loop.c"]
    return [f"-I{_SWITCH}", f"-I{folder}", FOLDER / "switch_packets.c", *sources, folder / "p4.o"]


def build(target, folder):
    if target in _SWITCH_PROGRAMS:
        own = _switch_arguments(_SWITCH_PROGRAMS[target], folder)
    else:
        own = [FOLDER / f"{target}.c"]
    shared = [*_RANK.glob("codec/*.c"), *_RANK.glob("protocol/*.c")]
    _clang("-std=gnu11", f"-I{_RANK}", *own, *shared, "-lm", "-o", folder / target)
    return folder / target


if __name__ == "__main__":
    name, limit = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        argument = f"-max_total_time={limit}" if limit.isdecimal() else limit
        fuzzer = [build(name, Path(scratch)), "-timeout=10", "-print_final_stats=1", argument]
        sys.exit(subprocess.run(fuzzer, check=False).returncode)
