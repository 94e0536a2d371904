"""`Pipeline`: one rank's part in training under a plan."""

import hashlib
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import pipelining
from torch.utils import _pytree as pytree

from netfold.errors import InputError, NetfoldError
from netfold.mapper import Plan, RunTimes, load_plan
from netfold.mapper.capture.devices import require_device
from netfold.mapper.capture.matching import matching_program, recipes_for
from netfold.mapper.capture.program import ExportedModel
from netfold.mapper.capture.staging import ChunkSplitter
from netfold.mapper.pipeline.measured import beside_plan
from netfold.mapper.pipeline.schedules import splits_backward
from netfold.torch.pipeline.checkpoints import Checkpointer, first_of_any_rank
from netfold.torch.pipeline.chunks import ChunkModule
from netfold.torch.pipeline.evaluation import Evaluator
from netfold.torch.pipeline.initialization import Initializer
from netfold.torch.pipeline.stages import ChunkStage, Line, PassTimer
from netfold.torch.pipeline.state import StageState

LossFunction = Callable[[Any, torch.Tensor], torch.Tensor]

_SCHEDULES = {
    "1f1b": "Schedule1F1B",
    "gpipe": "ScheduleGPipe",
    "interleaved": "ScheduleInterleaved1F1B",
    "zero-bubble": "ScheduleInterleavedZeroBubble",
    "zero-bubble-v": "ScheduleZBVZeroBubble",
}


class Pipeline:
    """Trains this rank's stage of a plan. Every rank calls each method, with the same arguments.

    Every rank makes one, after `init_process_group`, from the same model. `loss_function(output,
    target)` gives the mean loss of a micro-batch. If the model is on the meta device, a rank makes
    only its own tensors, and calls `initialize` on the modules that hold them. By default that is a
    Hugging Face model's own rule, or else each module's `reset_parameters`.

    A plan for another model or another number of ranks raises `InputError` on every rank, before
    any tensor is sent.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        plan: Plan | str | Path,
        loss_function: LossFunction,
        device: torch.device | str = "cpu",
        initialize: Initializer | None = None,
    ) -> None:
        # Older releases cannot pass integers between stages, nor order a group's ranks.
        if torch.__version__ < "2.13.0a0":
            raise NetfoldError(f"a pipeline needs torch 2.13 or later, not {torch.__version__}")
        self.plan = plan = plan if isinstance(plan, Plan) else load_plan(plan)
        self._model, self._loss_function = model, loss_function
        self._device = require_device(device)
        _require_ranks(plan)
        self._program, self._recipe = matching_program(
            model,
            recipes_for(model, plan.inputs, plan.dtype),
            plan.fingerprint,
            f"the plan for {plan.graph}",
        )
        splitter = ChunkSplitter(self._program, plan.nodes_by_chunk())
        self._world = dist.new_group(backend="gloo")
        _require_one_plan(plan, self._world)
        [(self.stage, self.replica)] = [
            (index, stage.ranks.index(dist.get_rank()))
            for index, stage in enumerate(plan.stages)
            if dist.get_rank() in stage.ranks
        ]
        self._state = StageState(model, splitter, plan, self.stage, self._device, initialize)
        if unset := first_of_any_rank(next(iter(self._state.unset), ""), self._world):
            raise InputError(
                f"nothing gives {unset} a value; pass `initialize`, a function that does"
            )
        self.module = self._state.module
        shapes = {
            key: value.shape for key, value in model.state_dict().items() if torch.is_tensor(value)
        }
        self._checkpointer = Checkpointer(self.module, shapes, self._world)
        backend = "gloo" if self._device.type == "cpu" else "cpu:gloo,cuda:nccl"
        lines = zip(*(stage.ranks for stage in plan.stages), strict=True)
        new_group = partial(dist.new_group, backend=backend, sort_ranks=False)
        groups = [Line(new_group([*ranks]), new_group([*ranks])) for ranks in lines]
        self._line = groups[self.replica]
        self._schedule = self._make_schedule(splitter)

    def _make_schedule(self, splitter: ChunkSplitter) -> Any:
        plan, schedule = self.plan, self.plan.schedule or "1f1b"
        chunks = {
            index: splitter.chunk(index, self._device) for index in plan.chunks_on(self.stage)
        }
        self._exchange = self._state.exchange_for(list(chunks.values()))
        self._timer = PassTimer(self._device, self._exchange)
        values = self._state.values_for(self._program)
        recomputed = plan.stages[self.stage].recomputed
        stages = [
            ChunkStage(
                ChunkModule(chunk, values, self._exchange, recomputed, splits_backward(schedule)),
                (index, len(plan.stages) * plan.chunks),
                self._device,
                self._line,
                self._timer,
            )
            for index, chunk in chunks.items()
        ]

        def share_of_loss(tensors: Sequence[torch.Tensor], target: torch.Tensor) -> torch.Tensor:
            """With the loss divided here, a bucket can be summed as soon as it is complete."""
            with self._timer.timing("forward"):
                loss = self._loss_function(_as_output(self._program, tensors), target)
            return loss / (plan.micro_batches * plan.replicas)

        given = stages[0] if schedule in ("1f1b", "gpipe") else stages
        kind = getattr(pipelining, _SCHEDULES[schedule])
        return kind(given, plan.micro_batches, share_of_loss, scale_grads=False)

    def parameters(self) -> Iterator[torch.nn.Parameter]:
        """Yields this stage's parameters, or an empty one, since optimizers refuse to have none."""
        return iter([*self.module.parameters()] or [torch.nn.Parameter(torch.empty(0))])

    def step(self, *inputs: torch.Tensor, target: torch.Tensor) -> float:
        """Sets each parameter's `grad` to that of the mean loss, and returns that loss.

        Every rank passes the same whole batch, of `plan.batch_size` samples. Another shape raises
        `InputError`.
        """
        *own_inputs, own_target = self._replica_share(inputs, target, self.plan.batch_size)
        losses: list[torch.Tensor] = []
        exchange = self._exchange
        with exchange.with_current_weights(), exchange.summing_gradients(self.plan.micro_batches):
            self._schedule.step(
                *(own_inputs if self.stage == 0 else ()),
                target=own_target,
                losses=losses,
                return_outputs=False,
            )
            self._waited_in_passes_s = exchange.waited_s
        return self._total(losses)

    @torch.no_grad()
    def evaluate(
        self, *inputs: torch.Tensor, target: torch.Tensor, metric: LossFunction | None = None
    ) -> float:
        """Returns the mean of the loss, or of `metric`, with the model in eval mode.

        The batch may be any multiple of the replicas times the size of a micro-batch. No weight,
        gradient or buffer changes.
        """
        size, evaluator = self.plan.micro_batch_size, self._evaluator
        unit = size * self.plan.replicas
        shares = self._replica_share(inputs, target, max(unit, len(target) - len(target) % unit))
        results = []
        with self._exchange.with_current_weights():
            for *micro_batch, its_target in zip(*(s.split(size) for s in shares), strict=True):
                if (tensors := evaluator.run(micro_batch)) is not None:
                    output = _as_output(evaluator.program, tensors)
                    results.append((metric or self._loss_function)(output, its_target))
        return self._total(results) / (len(target) // size)

    def measure(self, *inputs: torch.Tensor, target: torch.Tensor, steps: int = 3) -> RunTimes:
        """Warms up, makes `steps` steps, and returns their median times beside the plan's."""
        if steps < 1:
            raise InputError(f"steps must be 1 or more, not {steps}")
        rounds = []
        for _ in range(1 + steps):
            self._timer.totals_s, began_s = {}, time.perf_counter()
            try:
                self.step(*inputs, target=target)
            finally:
                totals_s, self._timer.totals_s = self._timer.totals_s, None
            passes_s = [
                totals_s[kind] / self.plan.micro_batches for kind in ("forward", "backward")
            ]
            wait_s = self._exchange.waited_s - self._waited_in_passes_s
            rounds.append([*passes_s, wait_s, time.perf_counter() - began_s])
        by_rank: list[Any] = [None] * self.plan.world_size
        medians_s = [statistics.median(column) for column in zip(*rounds[1:], strict=True)]
        dist.all_gather_object(by_rank, medians_s, self._world)
        return beside_plan(self.plan, by_rank, steps)

    def save(
        self,
        folder: str | Path,
        optimizer: torch.optim.Optimizer | None = None,
        extra: object = None,
    ) -> None:
        """Writes a checkpoint in place of the folder's last one, which is kept until then.

        `extra` is anything else that can be pickled, such as the number of the step.
        """
        self._checkpointer.save(Path(folder).resolve(), optimizer, extra)

    def load(self, folder: str | Path, optimizer: torch.optim.Optimizer | None = None) -> Any:
        """Loads a checkpoint that was saved under any plan, and returns its `extra`.

        One of another model or optimizer, or one that is cut short, raises `InputError` before
        anything is changed.
        """
        return self._checkpointer.load(Path(folder).resolve(), optimizer)

    @cached_property
    def _evaluator(self) -> Evaluator:
        modes = {module: module.training for module in self._model.modules()}
        try:
            program = (
                self._recipe.export(self._model.eval()) if any(modes.values()) else self._program
            )
        finally:
            for module, mode in modes.items():
                module.training = mode
        return Evaluator(
            program, self.plan, self._state, self._exchange, self._line[0], self._device
        )

    def _total(self, own: Sequence[torch.Tensor]) -> float:
        total = torch.tensor(sum(float(each.detach()) for each in own), dtype=torch.float64)
        dist.all_reduce(total, group=self._world)
        return total.item()

    def _replica_share(
        self, inputs: Sequence[torch.Tensor], target: torch.Tensor, size: int
    ) -> list[torch.Tensor]:
        expected = [(size, *spec.shape[1:]) for spec in self.plan.inputs]
        if (given := [tuple(t.shape) for t in inputs]) != expected or len(target) != size:
            raise InputError(
                f"the plan is for inputs of shapes {expected} and {size} targets, "
                f"not {given} and {len(target)}"
            )
        dtypes = [*(getattr(torch, spec.dtype) for spec in self.plan.inputs), target.dtype]
        shares = (tensor.chunk(self.plan.replicas)[self.replica] for tensor in (*inputs, target))
        return [share.to(self._device, dtype) for share, dtype in zip(shares, dtypes, strict=True)]


def _as_output(program: ExportedModel, tensors: Sequence[torch.Tensor]) -> Any:
    """Returns the model's outputs in their structure. A loss needs more than half precision."""
    given = (t.float() if t.is_floating_point() and t.itemsize < 4 else t for t in tensors)
    leaves = [next(given) if isinstance(each, torch.fx.Node) else each for each in program.outputs]
    return pytree.tree_unflatten(leaves, program.output_structure)


def _require_ranks(plan: Plan) -> None:
    if plan.world_size != dist.get_world_size():
        raise InputError(
            f"the plan needs {plan.world_size} ranks, for {len(plan.stages)} stages of "
            f"{plan.replicas} replicas, but the job has {dist.get_world_size()}"
        )


def _require_one_plan(plan: Plan, world: dist.ProcessGroup) -> None:
    layout = [(stage.nodes, stage.ranks, stage.chunk_sizes) for stage in plan.stages]
    settings = plan.micro_batches, plan.schedule, plan.sharding, plan.dtype, plan.master_weights
    own = hashlib.sha256(repr((layout, settings)).encode()).hexdigest()
    digests = [own] * plan.world_size
    dist.all_gather_object(digests, own, world)
    if odd := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
        raise InputError(f"rank {odd[0]} has another plan than rank 0; give all the same file")
