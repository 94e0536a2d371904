"""Runs a libFuzzer target under the sanitizers: python -m tests.fuzz.guided.run TARGET SECONDS

An input that fails is left in the current folder. Give its path in place of SECONDS to replay it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(__file__).parent
TARGETS = sorted(path.stem for path in FOLDER.glob("*.c"))
_SOURCE = FOLDER.parents[2] / "worker_lib/netfold/collective"
_FLAGS = "-std=gnu11 -O1 -g -ffp-contract=off -fno-sanitize-recover=all"
_FLAGS += " -fsanitize=fuzzer,address,undefined,float-cast-overflow"


def build(target, folder):
    sources = [FOLDER / f"{target}.c", *_SOURCE.glob("codec/*.c"), *_SOURCE.glob("protocol/*.c")]
    command = ["clang", *_FLAGS.split(), f"-I{_SOURCE}", *sources, "-lm", "-o", folder / target]
    subprocess.run(command, check=True)
    return folder / target


if __name__ == "__main__":
    name, limit = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        argument = f"-max_total_time={limit}" if limit.isdecimal() else limit
        fuzzer = [build(name, Path(scratch)), "-timeout=10", "-print_final_stats=1", argument]
        sys.exit(subprocess.run(fuzzer, check=False).returncode)
