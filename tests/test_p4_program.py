"""P4, C and Python each declare the wire format. These tests keep the three the same."""

import json
import re
import shutil
from pathlib import Path

import pytest

from netfold import timing
from netfold.collective import wire
from netfold_controller.switches.connection import OUTCOMES
from netfold_controller.switches.p4c import COMPILER, load_program
from netfold_controller.switches.program import Program, sources_digest
from netfold_lab.scapy_layer import FLAGS, KINDS, WIRE_VERSION, Netfold

ROOT = Path(__file__).parents[1]
WIRE_P4 = (ROOT / "p4src/shared/wire.p4").read_text()
NATIVE = ROOT / "worker_lib/netfold/collective/protocol"


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("p4src/v1model/netfold.p4", "p4src/compiled/netfold.json"),
        ("p4src/v1model/narrow.p4", "p4src/compiled/narrow.json"),
        ("p4src/tna/netfold.p4", "p4src/compiled/tofino.json"),
        ("bmv2_tests/programs/externs.p4", "bmv2_tests/programs/externs.json"),
        ("bmv2_tests/programs/router.p4", "bmv2_tests/programs/router.json"),
    ],
)
def test_the_compiled_program_is_as_new_as_its_source(source, output):
    text = (ROOT / output).read_text()
    assert json.loads(text)["sources_sha256"] == sources_digest(ROOT / source), "run `make p4`"
    assert "source_info" not in text


def test_p4_c_and_scapy_agree_on_the_header():
    types = json.loads(Program.shipped().json_path.read_text())["header_types"]
    (in_p4,) = (
        [(name, bits) for name, bits, _ in t["fields"]] for t in types if t["name"] == "netfold_h"
    )
    declared = re.search(r" wire_header {(.*?)}", (NATIVE / "wire.c").read_text(), re.S)[1]
    lines = re.findall(r"uint(\d+)_t ([^;]+);", declared)
    assert [(name, int(bits)) for bits, names in lines for name in names.split(", ")] == in_p4
    assert [(field.name, 8 * field.sz) for field in Netfold.fields_desc[:-1]] == in_p4
    assert sum(bits for _, bits in in_p4) == 8 * wire.HEADER_BYTES


def test_p4_c_and_python_agree_on_the_constants():
    in_c = (NATIVE / "wire.h").read_text()
    p4_kinds = re.findall(r"KIND_(\w+) += (\d+)", WIRE_P4)
    assert {int(number): kind.lower() for kind, number in p4_kinds} == KINDS
    c_kinds = re.findall(r"[A-Z]+", re.search(r"enum kind {(.*?)}", in_c)[1])
    assert c_kinds == [kind.upper() for kind in KINDS.values()]
    for name, value in (("WIRE_VERSION", WIRE_VERSION), ("CELL_BYTES", wire.CELL_BYTES)):
        for text in (in_c, WIRE_P4):
            assert int(re.search(rf"{name} += (\w+)", text)[1], 0) == value
    c_flags, p4_flags = (re.findall(r"FLAG_(\w+) += (\d+)", text) for text in (in_c, WIRE_P4))
    assert {name.lower(): int(bit) for name, bit in c_flags} == FLAGS
    assert p4_flags == c_flags[2:]
    outcomes_p4 = (ROOT / "p4src/shared/outcomes.p4").read_text()
    outcomes = re.findall(r"^    ([A-Z_]+) += (\d+)", outcomes_p4, re.M)
    assert [(int(number), name.lower()) for name, number in outcomes] == list(enumerate(OUTCOMES))
    limits = Program.shipped().limits
    assert limits.slot_bytes == timing.SLOT_BYTES
    assert limits.max_cells == wire.MAX_CELLS


@pytest.mark.skipif(not shutil.which(COMPILER), reason="needs p4c")
def test_an_edit_of_the_program_brings_its_own_limits(tmp_path):
    shutil.copytree(ROOT / "p4src", tmp_path / "p4src")
    types = tmp_path / "p4src/v1model/types.p4"
    types.write_text(types.read_text().replace("16384", "100"))
    assert load_program(types.with_name("netfold.p4"), tmp_path, "v1model").limits.slots == 100
