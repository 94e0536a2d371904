import json
import os

import pytest

from netfold_controller.switches import tofino
from netfold_controller.switches.program import Program, sources_digest
from netfold_controller.switches.targets import P4SRC, preset_limits, read_p4info
from netfold_lab.fabrics.namespace import missing_programs
from tests.harness.commands import run_netfold

MISSING_TOOLS = missing_programs(*tofino.TOOLS, root=False)
REPORT = json.loads((P4SRC / "compiled/tofino.fit.json").read_text())


def test_the_committed_report_is_as_new_as_the_source():
    assert REPORT["sources_sha256"] == sources_digest(tofino.SOURCE), "run `make p4`"


def test_the_narrow_build_has_the_chips_sizes():
    chip, narrow = preset_limits("tofino"), Program.narrow().limits
    for size in ("slots", "cells_per_slot", "max_cells", "max_ranks", "max_members"):
        assert getattr(narrow, size) == getattr(chip, size)


@pytest.mark.skipif(bool(MISSING_TOOLS), reason="; ".join(MISSING_TOOLS))
@pytest.mark.timeout(900)
def test_the_program_fits_tofino_and_has_the_committed_p4info(tmp_path):
    result = run_netfold("fit", "--no-search", "--json", "--device-config", tmp_path / "chip.bin")
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert (found["lanes"], found["ranks"], found["stages"]["of"]) == (64, 32, 12)
    assert found["slots"] >= 8192
    assert found["stages"]["used"] <= 12
    assert 32 < found["stateful_alus"]["used"] <= found["stateful_alus"]["of"]
    fresh, committed = map(
        read_p4info, (tmp_path / "chip.p4info.txtpb", P4SRC / "compiled/tofino.p4info.txtpb")
    )
    assert (fresh.tables, fresh.actions) == (committed.tables, committed.actions)
    with (tmp_path / "chip.bin").open("rb") as config:
        name, binary, context = (
            config.read(int.from_bytes(config.read(4), "little")) for _ in "123"
        )
        assert config.read() == b""
    assert (name, len(binary) > 2**20) == (b"netfold", True)
    assert json.loads(context)["target"] == "tofino"


def test_without_the_compiler_it_says_where_to_get_it():
    result = run_netfold("fit", env=os.environ | {"PATH": ""})
    assert (result.returncode, result.stdout) == (1, "")
    assert "build p4c with its Tofino back end" in result.stderr


def test_a_vendors_externs_are_left_out_of_a_p4info(tmp_path):
    vendors = (
        "externs {\n  instances {\n    info {\n      [type.googleapis.com/x.Y] {}\n    }\n  }\n}\n"
    )
    (tmp_path / "p4info").write_text(vendors + 'pkg_info {\n  arch: "tna"\n}\n')
    assert read_p4info(tmp_path / "p4info").pkg_info.arch == "tna"
