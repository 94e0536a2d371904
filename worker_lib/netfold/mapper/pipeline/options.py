"""What the user may fix, and the shapes of job that are left to choose from."""

from dataclasses import dataclass, replace
from typing import get_args

from netfold.errors import InputError
from netfold.mapper.graph import Graph
from netfold.mapper.pipeline.job_shape import JobShape, Sharding
from netfold.mapper.pipeline.schedules import CHUNK_COUNTS, Schedule, splits_backward, why_not

_MICRO_BATCHES_A_DEVICE = 4
_MAX_CHOSEN_STAGES = 64
_MAX_PASSES = 200_000  # chunks times micro-batches, each of which is simulated
_RECOMPUTED_SHARES = (0, 0.25, 0.5, 0.75, 1)


@dataclass(frozen=True, slots=True)
class PlanOptions:
    """What the caller fixes about a plan. None leaves a choice to the planner.

    A number that is out of range, or options that contradict each other, raise `InputError`.
    """

    stages: int | None = None
    replicas: int | None = None
    micro_batches: int | None = None  # that each replica takes in a step
    batch: int | None = None  # samples in a step, over all replicas
    schedule: Schedule | None = None
    optimizer_states: int = 2
    slots: int = 0  # of a switch for which the topology states none
    copy_ties: bool = True  # whether stages may each hold a copy of a tied weight
    budget_s: float = 10.0  # for the search of mappings
    micro_batch_size: int | None = None  # one of those in the graph
    chunks: int | None = None  # of the model, on each stage
    sharding: Sharding | None = None
    recompute: bool | None = None  # every layer, or none
    master_weights: bool = True  # whether the optimizer keeps half-precision weights in float32

    def __post_init__(self) -> None:
        for name in ("stages", "replicas", "micro_batches", "batch", "micro_batch_size", "chunks"):
            if (count := getattr(self, name)) is not None and not 1 <= count < 2**31:
                raise InputError(f"{name.replace('_', '-')} must be from 1 to 2^31, not {count}")
        for name in ("optimizer_states", "slots", "budget_s"):
            if not 0 <= (amount := getattr(self, name)) < 2**31:
                raise InputError(f"{name.replace('_', '-')} must be from 0 to 2^31, not {amount}")
        for name, words in (("schedule", get_args(Schedule)), ("sharding", get_args(Sharding))):
            if (word := getattr(self, name)) not in (None, *words):
                raise InputError(f"{name} must be one of {', '.join(words)}, not {word!r}")
        if self.recompute and self.schedule and splits_backward(self.schedule):
            raise InputError(
                f"{self.schedule} keeps most of a layer's activations for its weights' gradients,"
                " so recomputing would save little; give one or the other"
            )
        if self.sharding == "full" and (self.stages or 1) > 1:
            raise InputError("full sharding is for one stage; with more, shard the optimizer")

    @property
    def recomputed_shares(self) -> tuple[float, ...]:
        return _RECOMPUTED_SHARES if self.recompute is None else (float(self.recompute),)


def default_micro_batches(devices: int) -> int:
    """Returns the micro-batches of a step, over all replicas, if the user fixes no batch."""
    return _MICRO_BATCHES_A_DEVICE * devices


def sizes_to_try(
    options: PlanOptions, graph: Graph, devices: int, units: int, total: int
) -> list[JobShape]:
    """Lists the numbers of stages and replicas that the options allow, each under 1F1B or GPipe.

    `units` is the maximum number of chunks that the graph allows, and `total` is the number of
    micro-batches in a step unless the options fix that. Raises `InputError` if there are none.
    """
    if (needed := (options.stages or 1) * (options.replicas or 1)) > devices:
        raise InputError(f"those stages and replicas need {needed} devices; there are {devices}")
    if (options.stages or 1) > units:
        raise InputError(f"the graph can be cut into {units} stages at most, not {options.stages}")
    if options.batch and options.batch % graph.micro_batch_size:
        cause = f"is not a multiple of the graph's micro-batch, {graph.micro_batch_size}"
        raise InputError(f"a batch of {options.batch} {cause}")
    total = options.batch // graph.micro_batch_size if options.batch else total
    masters = options.master_weights and graph.dtype in ("bfloat16", "float16")
    shapes = []
    for replicas in (
        [options.replicas] if options.replicas else _replica_counts(devices, total, options)
    ):
        count = options.micro_batches or max(1, total // replicas)
        if options.batch and count * replicas != total:
            continue
        maximum = min(devices // replicas, units, _MAX_CHOSEN_STAGES)
        for stages in [options.stages] if options.stages else _stage_counts(maximum):
            shape = JobShape(stages, replicas, count, "1f1b" if count >= stages else "gpipe")
            if stages * replicas <= devices:
                states = options.optimizer_states
                shapes.append(replace(shape, optimizer_states=states, master_weights=masters))
    if not shapes:
        raise InputError(
            f"no plan has these numbers: the batch must be replicas x micro-batches x "
            f"{graph.micro_batch_size} samples"
        )
    if not (small := [s for s in shapes if s.stages * s.micro_batches <= _MAX_PASSES]):
        raise InputError(f"stages x micro-batches is over the limit of {_MAX_PASSES:,}")
    return small


def schedules_to_try(options: PlanOptions, size: JobShape, units: int) -> list[JobShape]:
    """Lists the shape under each schedule that the options allow, the simplest first.

    GPipe is left out where 1F1B can run, since it is tried later on the same partition.
    """
    names = [size.schedule, *(name for name in CHUNK_COUNTS if name not in ("1f1b", "gpipe"))]
    shapes = [
        replace(size, schedule=schedule, chunks=chunks)
        for schedule in ([options.schedule] if options.schedule else names)
        for chunks in ([options.chunks] if options.chunks else CHUNK_COUNTS[schedule])
    ]
    return [shape for shape in shapes if not obstacle(options, shape, units)]


def obstacle(options: PlanOptions, shape: JobShape, units: int) -> str:
    """Returns why a shape cannot be used, or "" if it can."""
    if (chunks := shape.stages * shape.chunks) > units:
        return f"the graph can be cut into {units} chunks at most, not {chunks}"
    if chunks * shape.micro_batches > _MAX_PASSES:
        return f"chunks x micro-batches is over the limit of {_MAX_PASSES:,}"
    if options.recompute and shape.splits_backward:
        return f"{shape.schedule} does not recompute"
    if not shardings_to_try(options, shape):
        return "sharding needs two replicas or more, and full sharding one stage"
    return why_not(shape.schedule, shape.stages, shape.chunks, shape.micro_batches)


def shardings_to_try(options: PlanOptions, shape: JobShape) -> list[Sharding]:
    possible: list[Sharding] = ["none"]
    if shape.replicas > 1:
        possible += ["optimizer", "full"] if shape.stages == 1 else ["optimizer"]
    return [sharding for sharding in possible if options.sharding in (None, sharding)]


def _stage_counts(maximum: int) -> list[int]:
    return sorted({n for n in (*range(1, 9), 10, 12, 16, 24, 32, 48, maximum) if n <= maximum})


def _replica_counts(devices: int, total: int, options: PlanOptions) -> list[int]:
    """Lists every count up to 16, and larger ones that divide the batch or fill the devices."""
    depths = [options.stages] if options.stages else _stage_counts(min(devices, _MAX_CHOSEN_STAGES))
    filling = {devices // stages for stages in depths}
    return [n for n in range(1, devices + 1) if n <= 16 or total % n == 0 or n in filling]
