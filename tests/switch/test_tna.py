"""The translation of what an edit of the Tofino program may use, though ours does not."""

import json
import struct
import subprocess

import pytest

from netfold_lab.fabrics.namespace import missing_programs
from netfold_switch.compiler.program import JitProgram
from netfold_switch.errors import UnsupportedError
from netfold_switch.pipeline import SwitchPipeline
from netfold_switch.tna.program import translate

# p4test has the same front end as the Tofino compiler, and takes programs that would not fit.
MISSING = missing_programs("p4test", "p4c-barefoot", root=False)
pytestmark = pytest.mark.skipif(bool(MISSING), reason="; ".join(MISSING))

PROGRAM = """
#include <core.p4>
#include <tna.p4>
header words_h { bit<16> a; bit<16> b; bit<16> r0; bit<16> r1; bit<16> r2; bit<16> r3; bit<16> r4;
                 bit<16> r5; bit<16> r6; bit<16> r7; }
header tag_h { bit<8> high; bit<8> low; }
struct headers_t { tag_h tag; words_h w; }
struct empty_t {}
parser P(packet_in packet, out headers_t hdr, out empty_t meta,
         out ingress_intrinsic_metadata_t md) {
    state start {
        packet.extract(md);
        packet.advance(PORT_METADATA_SIZE);
        packet.extract(hdr.w);
        transition select(hdr.w.r0) { 0 &&& 0xFF00: accept; }
    }
}
control I(inout headers_t hdr, inout empty_t meta, in ingress_intrinsic_metadata_t md,
          in ingress_intrinsic_metadata_from_parser_t parsed,
          inout ingress_intrinsic_metadata_for_deparser_t deparser,
          inout ingress_intrinsic_metadata_for_tm_t tm) {
    action set(bit<16> value) { hdr.w.r7 = value; }
    table prefixes {
        key = { hdr.w.a[15:8]: lpm; }
        actions = { set; }
        const entries = { 0x80 &&& 0x80: set(1); 0xC0 &&& 0xC0: set(2); }
    }
    apply {
        tm.ucast_egress_port = 1;
        tm.bypass_egress = 1;
        hdr.w.r0 = (bit<16>) ((int<16>) hdr.w.a |+| (int<16>) hdr.w.b);
        hdr.w.r1 = (bit<16>) ((int<16>) hdr.w.a >> 4);
        hdr.w.r2 = hdr.w.a[7:0] ++ hdr.w.b[15:8];
        hdr.w.r3 = min(hdr.w.a, hdr.w.b) - 1;
        hdr.w.r4 = (int<16>) hdr.w.a < (int<16>) hdr.w.b ? ~hdr.w.a : -hdr.w.b;
        hdr.w.r5[11:4] = (bit<8>) hdr.w.b;
        bool missed = prefixes.apply().miss;
        if (missed) { set(hdr.w.b); }
        hdr.tag = { 7, hdr.w.a[7:0] };
        if (hdr.w.b == 0) { exit; }
        hdr.w.r6 = hdr.w.a * hdr.w.b;
        INGRESS
    }
}
control D(packet_out packet, inout headers_t hdr, in empty_t meta,
          in ingress_intrinsic_metadata_for_deparser_t deparser) {
    apply { packet.emit(hdr); DEPARSER }
}
parser EP(packet_in packet, out empty_t hdr, out empty_t meta, out egress_intrinsic_metadata_t md) {
    state start { packet.extract(md); transition accept; }
}
control E(inout empty_t hdr, inout empty_t meta, in egress_intrinsic_metadata_t md,
          in egress_intrinsic_metadata_from_parser_t parsed,
          inout egress_intrinsic_metadata_for_deparser_t deparser,
          inout egress_intrinsic_metadata_for_output_port_t port) { apply {} }
control ED(packet_out packet, inout empty_t hdr, in empty_t meta,
           in egress_intrinsic_metadata_for_deparser_t deparser) { apply {} }
Switch(Pipeline(P(), I(), D(), EP(), E(), ED())) main;
"""


def translated(folder, ingress="", deparser=""):
    source, tree = folder / "edit.p4", folder / "tree.json"
    source.write_text(PROGRAM.replace("INGRESS", ingress).replace("DEPARSER", deparser))
    command = ["p4test", "--validate", "-D__TARGET_TOFINO__=1", "--toJSON", tree, source]
    subprocess.run(command, check=True)
    return json.dumps(translate(tree.read_bytes())).encode()


def expected_words(a, b):
    signed_a, signed_b = struct.unpack("hh", struct.pack("HH", a, b))
    return [
        max(-(2**15), min(signed_a + signed_b, 2**15 - 1)),
        signed_a >> 4,
        a << 8 | b >> 8,
        min(a, b) - 1,
        ~a if signed_a < signed_b else -b,
        0xF00F | b % 256 << 4,
        a * b if b else 0xFFFF,
        2 if a >= 0xC000 else 1 if a >= 0x8000 else b,
    ]


def test_expressions_tables_and_exit_have_p4s_meaning(tmp_path):
    pipeline, values = SwitchPipeline(), (0, 1, 0x1234, 0x7FFF, 0x8000, 0xC0DE, 0xFFFF)
    pipeline.load(JitProgram(translated(tmp_path)))
    for a, b in ((a, b) for a in values for b in values):
        ((_, frame),) = pipeline.inject(0, struct.pack("!10H", a, b, 0, *[0xFFFF] * 7))
        words = (word % 2**16 for word in (0x700 | a % 256, a, b, *expected_words(a, b)))
        assert frame == struct.pack("!11H", *words) + bytes(40), (a, b)
    assert pipeline.inject(0, b"\xff" * 20) == []  # It matches no transition.


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        ({"ingress": "tm.qid = 1;"}, r"metadata qid on Tofino \(.*edit.p4:\d+\)"),
        ({"ingress": "if (is_validated(tm.mcast_grp_a)) { exit; }"}, "is_validated"),
        ({"deparser": "if (hdr.w.a == 1) { packet.emit(hdr.tag); }"}, "emit under a condition"),
    ],
)
def test_what_is_not_emulated_is_refused_by_name(tmp_path, edit, name):
    with pytest.raises(UnsupportedError, match=name):
        translated(tmp_path, **edit)
