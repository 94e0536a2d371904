"""Turns P4 source into a program that a software switch runs."""

import json
import tempfile
from pathlib import Path

from netfold.files import write_file
from netfold_controller.processes import python_module
from netfold_controller.switches import tofino
from netfold_controller.switches.program import Program, sources_digest
from netfold_controller.switches.tools import run_tool

COMPILER = "p4c-bm2-ss"


def load_program(
    path: Path | None, build_folder: Path, target: str = "v1model", kind: str = "embedded"
) -> Program:
    """Returns a user's program, or without a path the one that is shipped for a `kind` of switch.

    A .p4 file is compiled for the target first. An unusable program raises InputError.
    """
    if path is None:
        # BMv2 has only v1model, so the nearest that it can run is the narrow build.
        return Program.narrow() if (target, kind) == ("tofino", "bmv2") else Program.shipped(target)
    program = Program(path)
    if path.suffix.lower() == ".p4":
        build_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        program = Program(build_folder / "program.json")
        if target == "tofino":
            with tofino.building("tofino", path) as build:
                save_for_emulation(build, program)
        else:
            compile_v1model(path, program)
    _ = program.limits  # Reading them raises now, before anything is started.
    return program


def compile_v1model(source: Path, program: Program, *options: str) -> None:
    """Raises NetfoldError if p4c is not installed, and InputError if it rejects the source."""
    digest = sources_digest(source)
    with tempfile.TemporaryDirectory() as name:
        built = Program(Path(name) / "program.json")
        outputs = "-o", built.json_path, "--p4runtime-files", built.p4info_path
        run_tool([COMPILER, *options, source.resolve(), *outputs], source, Path(name))
        _save_json(built.json_path, program, source.name, digest)
        write_file(program.p4info_path, built.p4info_path.read_text())


def save_for_emulation(build: tofino.Build, program: Program) -> None:
    """Saves a chip's program as the embedded switch runs it, with the chip's own P4Info."""
    translated = build.folder / "emulated.json"
    command = python_module("netfold_switch.tna", build.syntax_tree, translated)
    run_tool(command, build.source, build.folder)
    _save_json(translated, program, build.source.name, sources_digest(build.source))
    build.save_p4info(program.p4info_path)


def _save_json(built: Path, program: Program, name: str, digest: str) -> None:
    """Leaves out paths and line numbers, so that the output is the same everywhere."""
    compiled = json.loads(
        built.read_text(),
        object_hook=lambda node: {k: v for k, v in node.items() if k != "source_info"},
    )
    compiled |= {"program": name, "sources_sha256": digest}
    write_file(program.json_path, json.dumps(compiled, separators=(",", ":")) + "\n")
