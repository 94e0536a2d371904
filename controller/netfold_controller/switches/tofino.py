"""Compiles the Tofino program with p4c, and reads its use of resources from p4c's logs."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from google.protobuf import text_format

from netfold.errors import NetfoldError
from netfold.files import write_file
from netfold_controller.switches.program import Program, sources_digest
from netfold_controller.switches.targets import P4SRC, read_limits, read_p4info
from netfold_controller.switches.tools import CompileError, run_tool

Chip = Literal["tofino", "tofino2"]
TOOLS = ("p4c-barefoot", "bfas")
SOURCE = P4SRC / "tna/netfold.p4"
FORMAT_VERSION = 1

_ARCHITECTURES = {"tofino": ("tna", 1), "tofino2": ("t2na", 2)}
_SLOTS_PER_RAM = 2048  # a RAM has 1,024 rows of 128 bits, and a slot has 64 bits in each register
_ALUS_PER_STAGE = 4
_P4INFO, _SYNTAX_TREE = "p4info.txtpb", "frontend.json"
_PARSER_BUG_WARNING = (
    "this p4c left the values out of the parser's matches, so do not load what it builds;"
    " see docs/tofino.md"
)


@dataclass(frozen=True)
class ResourceUse:
    used: int
    of: int


@dataclass(frozen=True)
class FitReport:
    """What a program takes of one pipe. Its fields are keys of `netfold fit --json`."""

    chip: Chip
    slots: int
    lanes: int  # in a slot
    ranks: int
    stages: ResourceUse
    stateful_alus: ResourceUse
    srams: ResourceUse
    map_rams: ResourceUse  # a register needs one beside each of its SRAMs, and a spare
    tcams: ResourceUse
    passes: dict[str, int]  # through a pipe, by kind of packet
    slots_bound: int  # the slots that would fit if a stage of lanes held nothing else
    compiler: str
    sources_sha256: str
    warnings: list[str]


@dataclass(frozen=True)
class Build:
    """A program that has been compiled and assembled for a chip, in `folder`."""

    chip: Chip
    source: Path
    folder: Path
    has_parser_bug: bool

    @property
    def syntax_tree(self) -> Path:
        """The file in which the compiler's front end left the program."""
        return self.folder / _SYNTAX_TREE

    def save_p4info(self, path: Path) -> None:
        write_file(path, text_format.MessageToString(read_p4info(self.folder / _P4INFO)))

    def save_device_config(self, path: Path) -> None:
        """Saves what bf_switchd loads, with the P4Info beside it."""
        if self.has_parser_bug:
            raise NetfoldError(_PARSER_BUG_WARNING)
        files = (self.folder / "pipe" / name for name in (f"{self.chip}.bin", "context.json"))
        parts = self.source.stem.encode(), *(file.read_bytes() for file in files)
        write_file(path, b"".join(len(part).to_bytes(4, "little") + part for part in parts))
        self.save_p4info(Program(path).p4info_path)

    def report(self) -> FitReport:
        limits = read_limits(read_p4info(self.folder / _P4INFO), self.source)
        resources = json.loads((self.folder / "pipe/logs/resources.json").read_text())
        pipe = resources["resources"]["mau"]
        map_rams = _grid_use(pipe, "map_rams", "maprams", "nUnits")
        return FitReport(
            self.chip,
            limits.slots,
            lanes=limits.slot_bytes // 4,
            ranks=limits.max_ranks,
            stages=ResourceUse(len(pipe["mau_stages"]), pipe["nStages"]),
            stateful_alus=ResourceUse(
                _units_used(pipe, "meter_alus", "meters"), _ALUS_PER_STAGE * pipe["nStages"]
            ),
            srams=_grid_use(pipe, "rams", "srams", "nColumns"),
            map_rams=map_rams,
            tcams=_grid_use(pipe, "tcams", "tcams", "nColumns"),
            passes={"contribution": 1, "result": limits.passes_per_result},
            slots_bound=(map_rams.of // pipe["nStages"] // _ALUS_PER_STAGE - 1) * _SLOTS_PER_RAM,
            compiler=resources["compiler_version"],
            sources_sha256=sources_digest(self.source),
            warnings=[_PARSER_BUG_WARNING] if self.has_parser_bug else [],
        )


@contextmanager
def building(chip: Chip, source: Path = SOURCE, slots: int | None = None) -> Iterator[Build]:
    """Compiles and assembles the program for a chip, or raises CompileError.

    This takes a minute or two. `slots` overrides the program's own number.
    """
    architecture, generation = _ARCHITECTURES[chip]
    with tempfile.TemporaryDirectory(prefix="netfold-") as name:
        folder = Path(name)
        command = [TOOLS[0], "--target", chip, "--arch", architecture, "-g", "-o", name]
        command += [f"-D__TARGET_TOFINO__={generation}", "--toJSON", _SYNTAX_TREE]
        if slots:
            command.append(f"-DTOFINO_SLOTS={slots}")
        command += ["--p4runtime-force-std-externs", "--p4runtime-files", _P4INFO]
        run_tool([*command, source.resolve()], source, folder)
        assemble = [TOOLS[1], "--target", chip, "-o", "pipe", f"pipe/{source.stem}.bfa"]
        warnings = run_tool(assemble, source, folder)
        yield Build(chip, source, folder, "Can't match parser state" in warnings)


def find_max_slots(known: FitReport, source: Path, on_progress: Callable[[str], None]) -> int:
    """Returns the most slots that fit, by adding a RAM to each register until compiling fails."""
    max_slots = known.slots
    first = (known.slots // _SLOTS_PER_RAM + 1) * _SLOTS_PER_RAM
    for slots in range(first, known.slots_bound + 1, _SLOTS_PER_RAM):
        on_progress(f"trying {slots:,} slots")
        try:
            with building(known.chip, source, slots):
                max_slots = slots
        except CompileError:
            break
    return max_slots


def _units_used(pipe: Any, kind: str, units: str) -> int:
    return sum(len(stage[kind][units]) for stage in pipe["mau_stages"])


def _grid_use(pipe: Any, kind: str, units: str, columns_key: str) -> ResourceUse:
    grid = pipe["mau_stages"][0][kind]
    return ResourceUse(
        _units_used(pipe, kind, units), grid["nRows"] * grid[columns_key] * pipe["nStages"]
    )
