"""The libraries and settings that `netfold bench allreduce` compares."""

from dataclasses import dataclass, field, replace

from netfold.collective.codec.numbers import NumberFormat
from netfold.errors import InputError
from netfold.files import suggestion

_ROUNDING = {"float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
_AUTO = {"NETFOLD_LANE_BITS": "auto"}


@dataclass(frozen=True)
class AllReduceContender:
    """A library to time, with its environment variables and the kind of input that it gets."""

    library: str
    settings: dict[str, str] = field(default_factory=dict)
    dtype: str = ""  # If it is empty, the benchmark's own type is used.
    zero_share: float = 0  # This share of the blocks is zero on every rank.
    by_host: bool = False  # Each host sums its own ranks first, as netfold does by itself.

    def tolerance(self, ranks: int) -> float:
        """Returns the largest error that a correct sum of inputs from -1 to 1 can have."""
        setting = self.settings.get("NETFOLD_LANE_BITS")
        is_narrow = setting == "16" or (setting == "auto" and self.dtype != "float32")
        lanes = NumberFormat(lane_bits=16 if is_narrow else 32)
        rounding = ranks**2 * _ROUNDING[self.dtype]
        return rounding + (lanes.error_bound(ranks) if self.library == "netfold" else 0)


_CONTENDERS = {
    "switch": AllReduceContender("netfold", _AUTO),
    "switch-only": AllReduceContender("netfold", _AUTO | {"NETFOLD_PATH": "switch"}),
    "ring": AllReduceContender("netfold", _AUTO | {"NETFOLD_PATH": "ring"}),
    "gloo": AllReduceContender("gloo"),
    "gloo-by-host": AllReduceContender("gloo", by_host=True),
    "mpi": AllReduceContender("mpi"),
    "switch-16": AllReduceContender("netfold", {"NETFOLD_LANE_BITS": "16"}),
    "switch-32": AllReduceContender("netfold", {"NETFOLD_LANE_BITS": "32"}),
    "gloo-16": AllReduceContender("gloo", dtype="float16"),
    "switch-sparse": AllReduceContender("netfold", _AUTO, zero_share=0.9),
}


def find_contender(name: str, dtype: str = "float32") -> AllReduceContender:
    """Raises InputError for an unknown name. `switch@N` is the switch with at most N slots."""
    base, at, slots = name.partition("@")
    if at and base == "switch" and slots.isdecimal():
        return AllReduceContender("netfold", _AUTO | {"NETFOLD_MAX_SLOTS": slots}, dtype)
    if name not in _CONTENDERS:
        raise InputError(
            f"there is no contender {name!r}; {suggestion(name, [*_CONTENDERS, 'switch@N'])}"
        )
    if name == "mpi" and dtype != "float32":
        raise InputError(f"Open MPI cannot sum {dtype}; leave it out of --contenders")
    return replace(_CONTENDERS[name], dtype=_CONTENDERS[name].dtype or dtype)
