"""A short run of each libFuzzer target, and each input that has ever failed one."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.fuzz.guided import run, switch_source

_RUNTIME = Path(subprocess.getoutput("clang -print-runtime-dir"))
pytestmark = pytest.mark.skipif(
    not any(_RUNTIME.glob("*fuzzer*")), reason="clang and its libFuzzer are not installed"
)

FINDINGS = {
    # A result whose agreed exponent is below the one that this rank announced.
    "rank_packets": (
        "9e5e5e72015e265e9e05050dfb040505050505050405050d2804050505050505040505059eff05ff"
        "01010080059eff05ff01010080facc01d061"
    ),
    # A record whose walk is deep enough for more blocks than its chunk holds.
    "host_records": ("0a012702020affffd7d781ffffd7d7d7ffd722323232ce19dd"),
}


def fuzz(target, folder):
    fuzzer, corpus = run.build(target, folder), folder / "corpus"
    corpus.mkdir()
    (corpus / "finding").write_bytes(bytes.fromhex(FINDINGS.get(target, "")))
    command = [fuzzer, "-runs=3000", "-seed=1", "-len_control=0", "-max_len=512", corpus]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("target", run.TARGETS)
def test_no_input_trips_a_sanitizer(target, tmp_path):
    result = fuzz(target, tmp_path)
    assert result.returncode == 0, result.stderr[-4000:]
    assert len([*tmp_path.glob("corpus/*")]) > 30  # It keeps each input that reaches new code.


def test_a_packet_that_reaches_one_slot_past_its_region_is_caught(tmp_path, monkeypatch):
    def too_generous(lease, *arguments, usual=switch_source.entries_of, **options):
        return usual(replace(lease, slots=lease.slots + 1), *arguments, **options)

    monkeypatch.setattr(switch_source, "entries_of", too_generous)
    assert "use-after-poison" in fuzz("switch_packets", tmp_path).stderr
