"""The order in which each stage makes its passes, under each schedule that torch ships.

A stage is one device of a pipeline. It holds one chunk of the model, or several under the schedules
that interleave. The zero-bubble schedules split each backward pass in two, and put off the half
that computes the weights' gradients, since no other stage waits for it.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

Schedule = Literal["1f1b", "gpipe", "interleaved", "zero-bubble", "zero-bubble-v"]
PassKind = Literal["forward", "backward", "weights"]

# The numbers of chunks on each stage that the planner tries.
CHUNK_COUNTS: dict[Schedule, tuple[int, ...]] = {
    "1f1b": (1,),
    "gpipe": (1,),
    "interleaved": (2, 4),
    "zero-bubble": (1, 2),
    "zero-bubble-v": (2,),
}


class Pass(NamedTuple):
    kind: PassKind
    chunk: int  # among all the model's
    micro_batch: int


def splits_backward(schedule: Schedule) -> bool:
    return schedule.startswith("zero-bubble")


def why_not(schedule: Schedule, stages: int, chunks: int, micro_batches: int) -> str:
    """Returns why torch cannot run the schedule with these numbers, or "" if it can."""
    if schedule in ("1f1b", "gpipe", "zero-bubble-v") and chunks not in CHUNK_COUNTS[schedule]:
        return f"{schedule} gives each stage {CHUNK_COUNTS[schedule][0]} of the model's chunks"
    if schedule != "gpipe" and micro_batches < stages:
        return f"{schedule} needs a micro-batch for each stage"
    if schedule not in ("1f1b", "gpipe") and stages < 2:
        return f"{schedule} needs two stages or more"
    if schedule in ("interleaved", "zero-bubble") and micro_batches % (micro_batches // stages):
        return f"{schedule} needs micro-batches that divide into {micro_batches // stages} rounds"
    return ""


def chunks_of(schedule: Schedule, stages: int, chunks: int, stage: int) -> list[int]:
    """Returns a stage's chunks. They go round the stages, or else down them and back up."""
    if schedule == "zero-bubble-v":
        return [stage, 2 * stages - 1 - stage]
    return [stage + lap * stages for lap in range(chunks)]


@dataclass(frozen=True)
class PassOrder:
    """Every stage's passes in one step, and what follows from their order."""

    passes: list[list[Pass]]  # for each stage
    stage_of_chunk: list[int]

    @cached_property
    def held_at_peaks(self) -> list[set[tuple[int, ...]]]:
        """For each stage, how many micro-batches each of its chunks holds after a forward pass."""
        peaks = []
        for own in self.passes:
            held = dict.fromkeys(sorted({each.chunk for each in own}), 0)
            peaks.append(seen := set[tuple[int, ...]]())
            for kind, chunk, _ in own:
                held[chunk] += (kind == "forward") - (kind == own[-1].kind)
                if kind == "forward":
                    seen.add(tuple(held.values()))
        return peaks

    @cached_property
    def receives_posted(self) -> list[dict[int, list[Pass]]]:
        """For each stage and position in its passes, the passes whose inputs it then asks for.

        torch orders the sends and receives of interleaved chunks by letting the stages take turns,
        each making its next pass if the input is there. A receive goes where its send does.
        """
        posted: list[dict[int, list[Pass]]] = [{} for _ in self.passes]
        positions, made = [0] * len(self.passes), set[Pass]()
        while len(made) < sum(map(len, self.passes)):
            for stage, own in enumerate(self.passes):
                if positions[stage] == len(own):
                    continue
                this = own[positions[stage]]
                if (source := self.neighbour(this, -1)) is None or source in made:
                    made.add(this)
                    positions[stage] += 1
                    if target := self.neighbour(this, 1):
                        receiver = self.stage_of_chunk[target.chunk]
                        posted[receiver].setdefault(positions[receiver], []).append(target)
        return posted

    def neighbour(self, this: Pass, steps: int) -> Pass | None:
        """Returns the pass that takes this one's output, or with -1 the one that feeds it."""
        chunk = this.chunk + (steps if this.kind == "forward" else -steps)
        if this.kind == "weights" or not 0 <= chunk < len(self.stage_of_chunk):
            return None
        return Pass(this.kind, chunk, this.micro_batch)


@lru_cache(maxsize=32)
def pass_order(schedule: Schedule, stages: int, chunks: int, micro_batches: int) -> PassOrder:
    passes, stage_of_chunk = [], [0] * (stages * chunks)
    for stage in range(stages):
        own = chunks_of(schedule, stages, chunks, stage)
        for chunk in own:
            stage_of_chunk[chunk] = stage
        order = _in_a_v if schedule == "zero-bubble-v" else _in_rounds
        numbers = Counter[tuple[PassKind, int]]()
        passes.append(numbered := list[Pass]())
        for step in order(schedule, stages, stage, own, micro_batches):
            if numbers[step] < micro_batches:
                numbered.append(Pass(*step, numbers[step]))
                numbers[step] += 1
    return PassOrder(passes, stage_of_chunk)


_Steps = list[tuple[PassKind, int]]


def _in_rounds(schedule: Schedule, stages: int, stage: int, own: list[int], count: int) -> _Steps:
    """A stage runs ahead by some forward passes, and then alternates them with backward ones."""
    rounds, later = max(1, count // stages) if len(own) > 1 else 1, stages - 1 - stage
    forward, backward = (
        [chunk for chunk in chunks for _ in range(count // rounds)] * rounds
        for chunks in (own, own[::-1])
    )
    ahead = (len(own) - 1) * (count // rounds) + later * (2 if schedule == "interleaved" else 1)
    ahead = len(forward) if schedule == "gpipe" else ahead
    steps: _Steps = [("forward", chunk) for chunk in forward[:ahead]]
    for index, chunk in enumerate(backward):
        if ahead + index < len(forward):
            steps.append(("forward", forward[ahead + index]))
        steps.append(("backward", chunk))
        if splits_backward(schedule) and index >= stage:
            steps.append(("weights", backward[index - stage]))
    if splits_backward(schedule):
        steps += [("weights", chunk) for chunk in backward[len(backward) - stage :]]
    return steps


def _in_a_v(_: Schedule, stages: int, stage: int, own: list[int], count: int) -> _Steps:
    """This is ZB-V (Qi et al., ICLR 2024). Passes beyond the last micro-batch are dropped later."""
    kinds: list[PassKind] = ["forward", "backward", "weights"]
    down, up = ([(kind, chunk) for kind in kinds] for chunk in own)
    rest = stages - stage
    warm_up = down[:1] * (2 * rest - 1) + [up[0], down[0]] * stage + up * rest
    steady = (down + up) * (max(count, 2 * stages - 1) - stages)
    cool_down = [down[1], up[1]] * stage + down[1:] * rest + up[2:] * stage + down[2:] * stage
    return warm_up + steady + cool_down
