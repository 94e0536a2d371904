"""Holds the settings of a simulation that come from neither the trace nor the policy."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

from netfold.errors import InputError
from netfold.timing import SLOT_BYTES
from netfold.topology import Topology
from netfold.units import format_size, parse_size_bytes
from netfold_controller.switches.targets import Limits, preset_limits

REALLOCATION_S = 0.07  # `netfold bench reallocation` measures this.
MAX_SLOTS = 10**9
_MIN_UNITLESS_BYTES = 2**16  # A smaller number with no unit may well mean slots.


@dataclass(frozen=True)
class Scenario:
    """A scenario describes the simulated network, and how gaps in the trace are filled."""

    link_bps: float = 25e9  # where the topology gives none
    round_trip_s: float = 100e-6  # where the trace gives none
    topology: Topology | None = None  # without one, there is one switch and no job waits
    reallocation_s: float = REALLOCATION_S  # the stall of a job when its slots change
    decide_every_s: float | None = None  # by default, as the running jobs' lengths call for
    model: str = "resnet50"  # for jobs whose model is unknown
    draw_deadlines: bool = False
    length_error: float = 0  # relative, in the step count that each job declares
    seed: int = 0
    target: str = "v1model"  # the kind of switch
    gpus_per_host: int = 1  # without a topology, which gives each host's devices
    overlap: float = 2 / 3  # the share of a model's compute that is its backward pass

    @cached_property
    def limits(self) -> Limits:
        return preset_limits(self.target)

    @property
    def chip_slots(self) -> int | None:
        """Returns a chip's slots, or None for a software switch, which can be rebuilt with more."""
        return None if self.target == "v1model" else self.limits.slots

    def format_slots(self, slots: int) -> str:
        return f"{slots:,} slots ({format_size(slots * self.limits.slot_bytes)})"

    def parse_memory(self, text: str) -> "MemorySize":
        """Parses a size in the target's slots. Raises InputError if the chip cannot hold it."""
        memory = MemorySize.parse(text, self.limits.slot_bytes)
        if (limit := self.chip_slots) and (memory.slots or 0) > limit:
            raise InputError(
                f"memory {text!r}: {self.target} holds at most {self.format_slots(limit)}"
            )
        return memory


@dataclass(frozen=True)
class MemorySize:
    """A switch's memory is a number of slots, or else a share of what the jobs need on average."""

    slots: int | None = None
    share: float = 0.5

    @classmethod
    def parse(cls, text: str, slot_bytes: int = SLOT_BYTES) -> "MemorySize":
        """Reads `50%`, `4096slots` or `5MiB`. Raises InputError for anything else."""
        forms = "write it as 50%, 4096slots or 5MiB"
        if match := re.fullmatch(r"\s*(\d{1,6}(?:\.\d*)?|\.\d+)\s*%\s*", text):
            return cls(share=float(match[1]) / 100)
        if match := re.fullmatch(r"\s*(\d{1,30})\s*slots?\s*", text, re.IGNORECASE):
            slots = int(match[1])
        else:
            try:
                size_bytes = parse_size_bytes(text)
            except InputError:
                raise InputError(f"{text!r} is not an amount of memory; {forms}") from None
            if text.strip()[-1].isdigit() and float(text) and size_bytes < _MIN_UNITLESS_BYTES:
                raise InputError(f"memory {text!r} could be bytes, slots or a share; {forms}")
            slots = size_bytes // slot_bytes
        if slots > MAX_SLOTS:
            raise InputError(f"memory {text!r} is more than the limit of {MAX_SLOTS:,} slots")
        return cls(slots)

    def to_slots(self, need_slots: float) -> int:
        return math.floor(self.share * need_slots + 0.5) if self.slots is None else self.slots
