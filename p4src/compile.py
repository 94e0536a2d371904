"""Compiles the programs whose output is committed. `make p4` runs this script.

The v1model programs need p4c, and the Tofino program needs its Tofino back end. The argument
`v1model` or `tofino` compiles only that target's programs.
"""

import sys
from dataclasses import asdict
from pathlib import Path

from netfold.files import write_json
from netfold_controller.switches import tofino
from netfold_controller.switches.p4c import compile_v1model, save_for_emulation
from netfold_controller.switches.program import Program

P4SRC = Path(__file__).parent
COMPILED, TEST_PROGRAMS = P4SRC / "compiled", P4SRC.parent / "bmv2_tests/programs"

if sys.argv[1:] != ["tofino"]:
    for name in ("netfold", "narrow"):
        compile_v1model(
            P4SRC / f"v1model/{name}.p4", Program(COMPILED / f"{name}.json"), "--Werror"
        )
    for source in TEST_PROGRAMS.glob("*.p4"):
        compile_v1model(source, Program(source.with_suffix(".json")), "--Werror")
if sys.argv[1:] != ["v1model"]:
    with tofino.building("tofino", P4SRC / "tna/netfold.p4") as build:
        save_for_emulation(build, Program(COMPILED / "tofino.json"))
        report = {"version": tofino.FORMAT_VERSION, **asdict(build.report())}
        write_json(COMPILED / "tofino.fit.json", report)
