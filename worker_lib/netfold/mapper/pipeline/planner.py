"""Chooses the shape, the partition, the devices and the schedule, by simulated step time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from netfold.errors import InputError
from netfold.mapper.graph import Graph
from netfold.mapper.network import DeviceNetwork
from netfold.mapper.pipeline import baselines
from netfold.mapper.pipeline.baseline_search import BaselineSearch
from netfold.mapper.pipeline.candidate import PlanCandidate, fastest
from netfold.mapper.pipeline.drafting import Drafter, Effort
from netfold.mapper.pipeline.feasibility import does_not_fit_error
from netfold.mapper.pipeline.job_shape import JobShape
from netfold.mapper.pipeline.mapping import map_stages
from netfold.mapper.pipeline.mapping_cost import layouts
from netfold.mapper.pipeline.options import (
    PlanOptions,
    default_micro_batches,
    obstacle,
    schedules_to_try,
    shardings_to_try,
    sizes_to_try,
)
from netfold.mapper.pipeline.schedules import CHUNK_COUNTS
from netfold.topology import Topology

_FINALISTS = 4
_SIZES_TO_RESCHEDULE = 3  # by step time, and as many by load, which no bubble spoils


@dataclass(frozen=True)
class PlannerResult:
    """The planner's choice, with the baselines and the lower bounds to compare it with."""

    candidate: PlanCandidate
    baselines: dict[str, PlanCandidate | None]  # None where it does not fit
    load_bound_s: float  # of the candidate's stages, on any devices
    step_bound_s: float  # of any plan for the same batch


class Planner:
    """Finds the fastest pipeline for one graph on one topology.

    It drafts a partition for every number of stages and replicas, tries the other schedules on the
    most promising, and improves the few best by mapping and cutting them again. It raises
    `InputError` if no shape fits the devices.
    """

    def __init__(
        self, graph: Graph, topology: Topology, options: PlanOptions, total: int | None = None
    ) -> None:
        """`total` is the number of micro-batches in a step, unless the options fix the batch."""
        self._graph, self._options = graph, options
        self._network = DeviceNetwork(topology, options.slots)
        self._total = total or default_micro_batches(len(self._network.devices))
        self._drafter = Drafter(graph, self._network, options)
        if options.recompute and not self._drafter.savings:
            raise InputError(f"{graph.name} has no layers that recomputing would make smaller")
        self._tries_gpipe = options.schedule is None
        self._sizes = self._sizes_for(options)
        units = self._drafter.max_chunks
        self._shapes = {size: schedules_to_try(options, size, units) for size in self._sizes}
        if not any(self._shapes.values()):
            size = max(self._sizes, key=lambda size: (size.stages > 1, size.micro_batches))
            schedule = options.schedule or size.schedule
            asked = replace(
                size, schedule=schedule, chunks=options.chunks or CHUNK_COUNTS[schedule][0]
            )
            raise InputError(f"no plan has these numbers: {obstacle(options, asked, units)}")

    def plan(self) -> PlannerResult:
        """Runs the search. The baselines are candidates too, where the options allow them."""
        usual = self._baselines()
        seeds = [each for each in usual.values() if each and self._is_allowed(each.shape)]
        finalists = self._finalists(seeds) or self._fallback_candidates()
        budget_s = self._options.budget_s / (2 * len(finalists) + 1)
        best = min((self._improve(each, budget_s) for each in finalists), key=_score)
        bound_s = map_stages(best.model, [best.mapping], budget_s).lower_bound_s
        return PlannerResult(best, usual, bound_s, self._step_bound_s(best.shape))

    def _sizes_for(self, options: PlanOptions) -> list[JobShape]:
        devices, units = len(self._network.devices), self._drafter.max_chunks
        sizes = sizes_to_try(options, self._graph, devices, units, self._total)
        return sorted(sizes, key=self._drafter.min_micro_batch_time_s)

    def _baselines(self) -> dict[str, PlanCandidate | None]:
        unsplit = self._sizes_for(replace(self._options, stages=1, replicas=None))
        sharded = [replace(size, sharding="full") for size in unsplit if size.replicas > 1]
        sizes = self._sizes
        if self._options.schedule == "gpipe":
            sizes = [replace(size, schedule="gpipe") for size in sizes]
        search = BaselineSearch(self._drafter, self._options.schedule != "1f1b")
        return {
            baselines.DATA_PARALLEL: search.best(baselines.EVEN, unsplit),
            baselines.FSDP: search.best(baselines.EVEN, sharded),
            baselines.EVEN: search.best(baselines.EVEN, sizes),
            baselines.PIPEDREAM: search.best(baselines.PIPEDREAM, sizes),
        }

    def _is_allowed(self, shape: JobShape) -> bool:
        options = self._options
        fixed = options.schedule, options.chunks, options.sharding
        own = shape.schedule, shape.chunks, shape.sharding
        is_listed = _size(shape) in map(_size, self._sizes)
        return is_listed and all(a in (None, b) for a, b in zip(fixed, own, strict=True))

    def _step_bound_s(self, shape: JobShape) -> float:
        """Returns the step time if work were spread evenly and bytes moved for nothing."""
        speeds: dict[str, float] = {}
        for device in self._network.devices:
            speeds[device.kind] = max(device.speed, speeds.get(device.kind, 0.0))
        power = sum(device.speed / speeds[device.kind] for device in self._network.devices)
        return float(self._drafter.times_s.sum() * shape.micro_batches * shape.replicas / power)

    def _fastest(self, candidates: Iterable[PlanCandidate | None]) -> PlanCandidate | None:
        return fastest(candidates, self._tries_gpipe)

    def _draft(self, shape: JobShape, effort: Effort, limit_s: float) -> PlanCandidate | None:
        """Tries each sharding, with the least recomputation that fits it."""
        found = []
        for sharding in shardings_to_try(self._options, shape):
            for trial in self._drafter.recomputing_more(replace(shape, sharding=sharding)):
                if drafts := self._drafter.drafts(trial, effort):
                    drafts += filter(None, [*map(self._drafter.recomputing_less, drafts)])
                    found.append(
                        self._fastest(d for d in drafts if d.min_micro_batch_time_s < limit_s)
                    )
                    break
        return min(filter(None, found), key=_score, default=None)

    def _finalists(self, seeds: list[PlanCandidate]) -> list[PlanCandidate]:
        """Drafts every promising shape, and returns the best candidate of the few best."""
        found: dict[tuple[object, ...], PlanCandidate] = {}

        def best_s() -> float:
            return min((each.micro_batch_time_s for each in found.values()), default=math.inf)

        def keep(candidate: PlanCandidate | None) -> None:
            if candidate:
                shape = candidate.shape
                key = (*_size(shape), shape.chunks, shape.splits_backward and shape.schedule)
                found[key] = min(found.get(key, candidate), candidate, key=_score)

        for seed in seeds:
            keep(seed)
        for size, shapes in self._shapes.items():
            if shapes and self._drafter.min_micro_batch_time_s(size) <= best_s():
                keep(self._draft(shapes[0], "quick", 2 * best_s()))
        for size in self._promising_sizes(list(found.values())):
            for shape in self._shapes[size]:
                if self._drafter.min_micro_batch_time_s(size) < best_s():
                    keep(self._draft(shape, "along chain", 1.02 * best_s()))
        return sorted(found.values(), key=_score)[:_FINALISTS]

    def _promising_sizes(self, found: list[PlanCandidate]) -> list[JobShape]:
        pipelines = [each for each in found if each.shape.stages > 1]
        by_load = sorted(pipelines, key=lambda each: each.costs.max_load_s / each.shape.replicas)
        rankings = sorted(pipelines, key=_score), by_load
        wanted = {_size(each.shape) for best in rankings for each in best[:_SIZES_TO_RESCHEDULE]}
        return [size for size in self._sizes if _size(size) in wanted]

    def _fallback_candidates(self) -> list[PlanCandidate]:
        """Searches the leanest shapes thoroughly, as clusters can be too coarse for full memory."""
        shapes = [shapes[0] for shapes in self._shapes.values() if shapes]
        deepest = sorted(shapes, key=lambda shape: (-shape.stages, shape.micro_batches))
        widest = sorted(shapes, key=lambda shape: (-shape.stages * shape.replicas, shape.stages))
        lean = list(dict.fromkeys(deepest[:3] + widest[:3]))
        if best := self._fastest(self._draft(shape, "thorough", math.inf) for shape in lean):
            return [best]
        shares = self._options.recomputed_shares if self._drafter.savings else (0,)
        fits = (
            fit
            for shape in lean
            for sharding in shardings_to_try(self._options, shape)
            for share in ({0} if shape.splits_backward else {shares[0], shares[-1]})
            for fit in self._drafter.tightest_fits(
                replace(shape, sharding=sharding, recompute=share)
            )
        )
        raise does_not_fit_error(self._graph, fits)

    def _improve(self, candidate: PlanCandidate, budget_s: float) -> PlanCandidate:
        """Maps the stages, cuts them again to suit those devices and links, and maps once more."""
        shape = candidate.shape
        if self._tries_gpipe and shape.schedule == "gpipe" and shape.micro_batches >= shape.stages:
            shape = replace(shape, schedule="1f1b")
        orders = range(len(self._network.devices)), self._drafter.in_ring_order

        def mapped(candidate: PlanCandidate) -> PlanCandidate:
            starts = [candidate.mapping, *layouts(orders, shape)]
            found = map_stages(candidate.model, starts, budget_s)
            return PlanCandidate.of(candidate.model, found.mapping) or candidate

        candidates = [candidate, first := mapped(candidate)]
        recut = self._drafter.drafts(shape, "thorough", first.mapping) if shape.stages > 1 else []
        if second := self._fastest([*recut, *map(self._drafter.recomputing_less, recut)]):
            candidates += [second, mapped(second)]
        return self._fastest(candidates) or candidate


def _size(shape: JobShape) -> tuple[int, int]:
    return shape.stages, shape.replicas


def _score(candidate: PlanCandidate) -> float:
    """A sharded optimizer makes the parameters DTensors, so it must earn its place."""
    return candidate.micro_batch_time_s * (1.01 if candidate.shape.sharding == "optimizer" else 1)
