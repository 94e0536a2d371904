"""The keys of an experiment file."""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from netfold.files import Duration, FileModel, Fraction, Rate, Size
from netfold_controller.network import DEFAULT_SLOTS

MAX_JOBS = 256
MAX_EVENTS = 10_000
_Name = Annotated[str, Field(min_length=1, max_length=64)]
_Command = Annotated[
    list[str],
    BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value),
]
_LowerCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Collective = Annotated[
    Literal["all_reduce", "reduce_scatter", "all_gather", "reduce", "broadcast"], _LowerCase
]


class LinkSpec(FileModel):
    """Values that replace the topology's own on every link."""

    rate_bps: Rate | None = Field(default=None, alias="rate")
    delay_s: Duration | None = Field(default=None, alias="delay")
    loss: Fraction | None = None


class LoadSpec(FileModel):
    """A synthetic job's tensor size and number of steps, and what each step does."""

    size_bytes: Size = Field(alias="size", ge=4, le=2**32)
    steps: int = Field(ge=1)
    compute_s: Duration = Field(default=0, alias="compute")
    collectives: list[_Collective] = Field(default=["all_reduce"], min_length=1, max_length=16)


class ExperimentJobSpec(FileModel):
    """One job of an experiment, which is either a synthetic load or a command."""

    name: _Name
    load: LoadSpec | None = None
    command: _Command | None = Field(default=None, min_length=1)
    workers: int | None = Field(default=None, ge=1, le=256)
    hosts: list[str] | None = Field(default=None, min_length=1, max_length=256)
    start_s: Duration = Field(default=0, alias="start")
    path: Annotated[Literal["auto", "ring", "switch"], _LowerCase] = "auto"
    ring_order: Annotated[Literal["topology", "rank"], _LowerCase] = "topology"
    lane_bits: Annotated[int, Field(multiple_of=16, ge=16, le=32)] = 32
    weight: float = Field(default=1, ge=1e-6, le=1e6)
    deadline_s: Duration | None = Field(default=None, alias="deadline")
    steps: int | None = Field(default=None, ge=1)
    min_slots: int | None = Field(default=None, ge=0)
    max_slots: int | None = Field(default=None, ge=0)
    environment: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)

    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        if (self.load is None) == (self.command is None):
            raise ValueError("a job has either `load` or `command`")
        return self


class FaultSpec(FileModel):
    """One fault, which kills a process, cuts a link or drops packets."""

    at_s: Duration = Field(alias="at")
    for_s: Duration | None = Field(default=None, alias="for")  # None means for ever.
    kill: str | None = None  # It names a switch, a job or "controller".
    rank: int = Field(default=0, ge=0)
    cut: tuple[str, str] | None = None
    loss: Fraction | None = None
    link: tuple[str, str] | None = None  # The loss applies here, or else to every link.

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if [self.kill, self.cut, self.loss].count(None) != 2:
            raise ValueError("a fault has exactly one of `kill`, `cut` and `loss`")
        if self.link and self.loss is None:
            raise ValueError("`link` goes with `loss`")
        return self


class ChurnSpec(FileModel):
    """Jobs that arrive, and processes that are killed, at random times."""

    for_s: Duration = Field(alias="for", gt=0)
    load: LoadSpec  # Each job gets from a quarter to all of this size and these steps.
    job_every_s: Duration = Field(default=5, alias="job_every", gt=0)
    most_workers: int = Field(default=4, ge=2, le=256)
    most_ranks_per_host: int = Field(default=1, ge=1, le=64)
    kill_every_s: Duration = Field(default=5, alias="kill_every", gt=0)
    kill: list[Annotated[Literal["switch", "controller", "rank"], _LowerCase]] = Field(
        default=["switch", "controller", "rank"]
    )

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if self.for_s / min(self.job_every_s, self.kill_every_s) > MAX_EVENTS:
            raise ValueError(f"that is more than the limit of {MAX_EVENTS:,} jobs or kills")
        return self


class ExperimentSpec(FileModel):
    """A whole experiment file. docs/lab.md explains each key."""

    version: int = 1
    name: _Name | None = None
    topology: str
    link: LinkSpec = LinkSpec()
    priority: bool = True
    switch: Annotated[Literal["embedded", "bmv2"], _LowerCase] = "embedded"
    target: Annotated[Literal["v1model", "tofino"], _LowerCase] = "v1model"
    program: str | None = None
    slots: int = Field(default=DEFAULT_SLOTS, ge=0)
    policy: str = "deadline"
    jobs: list[ExperimentJobSpec] = Field(default=[], max_length=MAX_JOBS)
    faults: list[FaultSpec] = Field(default=[], max_length=MAX_EVENTS)
    churn: ChurnSpec | None = None
    capture: list[str] = []  # noqa: RUF012
    time_limit_s: Duration = Field(default=600, alias="time_limit", gt=0)
    seed: int = Field(default=0, ge=0)
    repeats: int = Field(default=1, ge=1, le=1000)
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (self.jobs or self.churn):
            raise ValueError("an experiment needs `jobs`, or `churn`")
        if self.program and (self.target, self.switch) == ("tofino", "bmv2"):
            raise ValueError("BMv2 cannot run a Tofino program; use the embedded switch")
        if self.churn and self.churn.for_s >= self.time_limit_s:
            raise ValueError("`churn` lasts longer than `time_limit`; raise that")
        return self
