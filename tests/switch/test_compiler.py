import json
import re
from pathlib import Path

import pytest
from finsy.proto import p4r

import netfold_switch
from netfold_switch.compiler.program import JitProgram
from netfold_switch.errors import ProgramError, UnsupportedError

ROUTER = Path(__file__).parents[2] / "bmv2_tests/programs/router.json"
_QUEUE_DEPTH = {"op": "truncate", "parameters": [{"value": ["standard_metadata", "deq_qdepth"]}]}


def _table(program):
    return next(t for t in program["pipelines"][0]["tables"] if t["name"] == "RouterIngress.routes")


def _first_statements(program):
    return next(a for a in program["actions"] if a["name"] == "RouterIngress.send")["primitives"]


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda p: p["learn_lists"].append({"name": "macs"}), "digests, such as macs"),
        (lambda p: _first_statements(p).append({"op": "assert", "parameters": []}), "assert"),
        (lambda p: _first_statements(p).append(_QUEUE_DEPTH), "queues, as .*deq_qdepth"),
        (lambda p: _table(p).update(type="indirect_ws"), "action profiles"),
        (lambda p: p["calculations"][0].update(algo="random"), "hash algorithm 'random'"),
        (lambda p: p.update(architecture="tna", version=2), "version 2 of the format"),
    ],
)
def test_a_construct_that_is_not_implemented_is_refused_by_name(edit, name):
    edit(program := json.loads(ROUTER.read_text()))
    with pytest.raises(UnsupportedError, match=name):
        JitProgram(json.dumps(program).encode())


@pytest.mark.parametrize(
    "text",
    [b"", b"[]", b"{}", b"\xff" * 100_001, b"[" * 100_000, ROUTER.read_bytes()[:-9]],
    ids=len,
)
def test_what_is_not_a_program_is_refused_in_a_short_message(text):
    with pytest.raises(ProgramError, match="not p4c's BMv2 JSON") as refusal:
        JitProgram(text)
    assert len(str(refusal.value)) < 300


def test_a_program_is_taken_inside_the_device_config_that_the_p4_tutorials_send():
    # This message too has its bytes in field 3. Field 1 is the wrapper's `reassign`.
    wrapped = b"\x08\x01" + p4r.Action.Param(value=ROUTER.read_bytes()).SerializeToString()
    assert "RouterIngress.routes" in JitProgram(wrapped).resources.tables


def test_the_json_of_a_p4c_from_before_v1models_later_metadata_runs():
    old = json.loads(ROUTER.read_text().replace('"op":"mark_to_drop"', '"op":"drop"'))
    (standard,) = (kind for kind in old["header_types"] if kind["name"] == "standard_metadata")
    later = ("egress_global_timestamp", "ingress_global_timestamp", "enq_timestamp")
    standard["fields"] = [field for field in standard["fields"] if field[0] not in later]
    old["errors"] = [error for error in old["errors"] if not error[0].startswith("Parser")]
    del old["field_lists"], old["header_unions"]
    assert "RouterIngress.routes" in JitProgram(json.dumps(old).encode()).resources.tables


def test_a_control_that_would_never_end_is_refused():
    program = json.loads(ROUTER.read_text())
    _table(program)["next_tables"]["RouterIngress.send"] = "RouterIngress.routes"
    with pytest.raises(ProgramError, match="loops"):
        JitProgram(json.dumps(program).encode())


def test_the_switch_knows_nothing_of_aggregation():
    folders = map(Path, netfold_switch.__path__)
    sources = [
        path
        for folder in folders
        for path in folder.rglob("*.*")
        if path.suffix in (".py", ".c", ".h")
    ]
    assert len(sources) > 20
    assert [
        p.name
        for p in sources
        if re.search(r"\b(lease|slot|rank|gradient|exponent)", p.read_text())
    ] == []
