"""A compiled P4 program: ours, or a user's edit of it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from finsy.proto import p4i

from netfold.errors import InputError
from netfold.files import read_text
from netfold_controller.switches.entries import TableNames
from netfold_controller.switches.targets import P4SRC, PRESETS, Limits, read_limits, read_p4info


@dataclass(frozen=True)
class Program:
    """A compiled P4 program, with its P4Info in a file beside it.

    The P4Info is read on first use, which raises InputError if a file is missing or malformed.
    """

    json_path: Path  # what the switch is sent: JSON, or a chip's binary

    @classmethod
    def shipped(cls, target: str = "v1model") -> "Program":
        """Returns the program that comes with netfold, as the embedded switch runs it."""
        return cls(P4SRC / f"compiled/{PRESETS[target]}.json")

    @classmethod
    def narrow(cls) -> "Program":
        """Returns the v1model build that has Tofino's sizes and register actions."""
        return cls(P4SRC / "compiled/narrow.json")

    @property
    def is_binary(self) -> bool:
        """Whether the program is for a real chip."""
        return self.json_path.suffix.lower() != ".json"

    @property
    def p4info_path(self) -> Path:
        return self.json_path.with_suffix(".p4info.txtpb")

    @cached_property
    def p4info(self) -> p4i.P4Info:
        if not self.json_path.is_file():
            raise InputError(f"{self.json_path}: there is no such file")
        if not self.p4info_path.is_file():
            raise InputError(
                f"{self.p4info_path}: there is no such file; have p4c write it beside the program,"
                " with --p4runtime-files"
            )
        return read_p4info(self.p4info_path)

    @cached_property
    def table_names(self) -> TableNames:
        return TableNames(self.p4info)

    @cached_property
    def limits(self) -> Limits:
        return read_limits(self.p4info, self.p4info_path)


def sources_digest(source: Path) -> str:
    """Hashes a program and the files that it includes, so that a stale build can be detected."""
    digest, text = hashlib.sha256(), read_text(source)
    digest.update(text.encode())
    for line in text.splitlines():
        if (
            line.startswith('#include "')
            and (included := source.parent / line.split('"')[1]).exists()
        ):
            digest.update(sources_digest(included).encode())
    return digest.hexdigest()
