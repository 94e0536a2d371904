"""The limits of each kind of switch, which the controller reads from the program's P4Info."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

from finsy.proto import p4i
from google.protobuf import text_format

from netfold.collective.wire import CELL_BYTES
from netfold.errors import InputError
from netfold.files import read_text

P4SRC = Path(str(files("netfold_controller") / "p4src"))
# Each target, and the stem of its compiled files.
PRESETS = {"v1model": "netfold", "tofino": "tofino"}


@dataclass(frozen=True)
class Limits:
    """What a program can hold. Each field is a key of the program's `@netfold` annotation."""

    slots: int
    cells_per_slot: int
    max_cells: int  # in a block
    max_ranks: int  # of one lease on one switch
    max_members: int  # over all leases on one switch
    selective: int = 0  # 1 if it can send a sum to only the members that ask for it
    sharing: int = 0  # 1 if several leases can share a region in time
    # A chip's pipes each have their own registers, and a port that leads back into them.
    pipes: int = 1
    ports_per_pipe: int = 512
    recirculation_port: int = 0
    recirculation_gbps: int = 0
    passes_per_result: int = 1  # a packet that yields no result takes one pass

    @property
    def slot_bytes(self) -> int:
        return self.cells_per_slot * CELL_BYTES

    @property
    def max_block_bytes(self) -> int:
        return self.max_cells * CELL_BYTES

    def pipe_of(self, port: int) -> int:
        return port // self.ports_per_pipe

    def home_port(self, ports: Sequence[int]) -> int:
        """Returns the recirculation port of the home pipe, which has the most of these ports.

        The home pipe's registers hold the region of a lease whose members are at these ports.
        """
        ((pipe, _),) = Counter(map(self.pipe_of, ports)).most_common(1)
        return pipe * self.ports_per_pipe + self.recirculation_port

    def recirculation_limit_bps(self, ports: Sequence[int]) -> float:
        """Returns the rate that recirculation allows each member at these ports.

        Members in other pipes share the home pipe's recirculation port with the results.
        """
        home = self.pipe_of(self.home_port(ports))
        flows = sum(self.pipe_of(port) != home for port in ports) + self.passes_per_result - 1
        return 1e9 * self.recirculation_gbps / flows if flows else math.inf


def read_p4info(path: Path) -> p4i.P4Info:
    """Parses a P4Info in text format, or raises InputError with the line of the fault.

    It skips a vendor's own externs, which only that vendor's schemas can parse.
    """
    text = re.sub(
        r"^externs \{$.*?^\}$",
        lambda m: "\n" * m[0].count("\n"),
        read_text(path),
        flags=re.M | re.S,
    )
    try:
        return text_format.Parse(text, p4i.P4Info())
    except text_format.ParseError as error:
        raise InputError(f"{path}:{error}") from None


def read_limits(p4info: p4i.P4Info, path: Path) -> Limits:
    """Reads the `@netfold` annotation. If it is incomplete, the InputError names `path`."""
    stated = {
        pair.key: pair.value.int64_value
        for annotation in p4info.pkg_info.structured_annotations
        for pair in annotation.kv_pair_list.kv_pairs
        if annotation.name == "netfold"
    }
    try:
        return Limits(**stated)
    except TypeError:
        raise InputError(
            f"{path}: the program does not state its limits;"
            " copy the @netfold annotation from p4src/v1model/netfold.p4"
        ) from None


@cache
def preset_limits(name: str) -> Limits:
    """Returns the limits of a target in PRESETS, or raises InputError for any other name."""
    if name not in PRESETS:
        raise InputError(f"there is no target {name!r}; use one of {', '.join(PRESETS)}")
    path = P4SRC / f"compiled/{PRESETS[name]}.p4info.txtpb"
    return read_limits(read_p4info(path), path)
