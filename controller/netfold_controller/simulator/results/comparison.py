"""Compares policies on one study, and lays the results out as tables, JSON and rows of jobs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from netfold.units import format_duration, format_rate
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.simulator.allocators import BASELINES
from netfold_controller.simulator.engine import JobOutcome
from netfold_controller.simulator.results.advice import advise, best_policy
from netfold_controller.simulator.results.metrics import RunMetrics
from netfold_controller.simulator.scenario import MemorySize
from netfold_controller.simulator.study import PolicyResult, Study
from netfold_controller.simulator.workload import count_of

VERSION = 1
COLUMNS = (
    ">mean JCT",
    ">of ring",
    ">p95 JCT",
    ">misses",
    ">avoidable",
    ">utilization",
    ">fairness",
    ">reallocations",
)
CURVE_COLUMNS = ("policy", ">slots", ">of need", *COLUMNS)


class SweepPoint(NamedTuple):
    slots: int
    metrics: RunMetrics


@dataclass(frozen=True)
class Comparison:
    """A comparison holds the result of each policy, and its curve if memory was swept."""

    study: Study
    capacity: dict[str, int]
    results: dict[str, PolicyResult]  # by the name that the user gave
    curves: dict[str, list[SweepPoint]]

    def summary(self) -> list[str]:
        return [describe_trace(self.study), describe_network(self.study, self.capacity)]

    def rows(self) -> list[list[object]]:
        """Returns a row for each policy, and then one for each reference."""
        names = sorted(self.results, key=self._is_reference)
        return [[self._label(n), *cells(self.results[n].metrics, self.study)] for n in names]

    def advice(self) -> list[str]:
        """Returns the sentences that end a report, which say what to choose."""
        return advise(self.study, self.results)

    def _is_reference(self, name: str) -> bool:
        return self.results[name].choice.name in BASELINES

    def _label(self, name: str) -> str:
        if self._is_reference(name):
            return f"{name} (reference)"
        return str(self.results[name].choice) if name == "static" else name

    def _policy_json(self, name: str) -> dict[str, Any]:
        result = self.results[name]
        held = [
            {"job": outcome.job.traced.name} | _slots_held(outcome)
            for outcome in result.run.outcomes
            if outcome.job.can_gain
        ]
        return asdict(result.metrics) | {
            "parameters": result.choice.parameters,
            "is_reference": self._is_reference(name),
            "held": held,
        }

    def curve_rows(self) -> list[list[object]]:
        return [
            [name, f"{slots:,}", f"{slots / self.study.need_slots:.0%}", *cells(at, self.study)]
            for name, points in self.curves.items()
            for slots, at in points
        ]

    def mib(self, slots: Any) -> Any:
        """Converts a number of slots, or an array of them, to MiB."""
        return slots * self.study.scenario.limits.slot_bytes / 2**20

    def to_json(self) -> dict[str, Any]:
        study, scenario = self.study, self.study.scenario
        return {
            "version": VERSION,
            "trace": {
                "form": study.trace.form,
                "jobs": len(study.jobs),
                "left_out": study.left_out,
            },
            "scenario": {
                "link_bps": scenario.link_bps,
                "round_trip_s": scenario.round_trip_s,
                "reallocation_s": scenario.reallocation_s,
                "length_error": scenario.length_error,
                "seed": scenario.seed,
                "target": scenario.target,
                "queueing": scenario.topology is not None,
                "gpus_per_host": None if scenario.topology else scenario.gpus_per_host,
                "overlap": scenario.overlap,
            },
            "memory": memory_json(study, self.capacity),
            "notes": study.notes(self.capacity),
            "policies": {name: self._policy_json(name) for name in self.results},
            "best_policy": best_policy(self.results),
            "advice": self.advice(),
            "curves": {
                name: [{"slots": slots, **asdict(metrics)} for slots, metrics in points]
                for name, points in self.curves.items()
            },
        }

    def job_rows(self) -> Iterator[dict[str, object]]:
        for index, job in enumerate(self.study.jobs):
            row: dict[str, object] = {
                "job": job.traced.name,
                "workers": job.traced.workers,
                "submit_s": job.traced.submit_s,
                "deadline_s": round(job.deadline_at, 6) if job.deadline_at < math.inf else None,
                "hosts": job.hosts,
            }
            for name, result in self.results.items():
                outcome = result.run.outcomes[index]
                row |= {
                    f"{name}.wait_s": round(outcome.start_s - job.traced.submit_s, 6),
                    f"{name}.jct_s": round(outcome.jct_s, 6),
                    f"{name}.missed": int(outcome.missed),
                    f"{name}.reallocations": outcome.reallocations,
                }
                row |= {f"{name}.{key}": slots for key, slots in _slots_held(outcome).items()}
            yield row


def _slots_held(outcome: JobOutcome) -> dict[str, float]:
    return {
        "mean_slots": round(outcome.mean_slots, 3),
        "mean_borrowed_slots": round(outcome.mean_borrowed_slots, 3),
    }


def compare(
    study: Study,
    choices: Mapping[str, PolicyChoice],
    memory: MemorySize | None,
    sweep: Sequence[MemorySize] = (),
    after_run: Callable[[], object] = lambda: None,
) -> Comparison:
    """Runs each policy at `memory` and at each size of `sweep`, calling `after_run` each time.

    Raises PolicyError if a policy fails.
    """
    capacity = study.capacity(memory)
    sizes = {max(size.values()): size for size in map(study.capacity, sweep)}
    results, curves = {}, {}
    for name, choice in choices.items():
        results[name] = result = study.simulate(choice, capacity)
        after_run()
        points = []
        for slots, size in sorted(sizes.items()):
            at_size = result if size == capacity else study.simulate(choice, size)
            points.append(SweepPoint(slots, at_size.metrics))
            after_run()
        if points:
            curves[name] = points
    return Comparison(study, capacity, results, curves)


def cells(metrics: RunMetrics, study: Study) -> list[object]:
    """Formats metrics in the order of COLUMNS."""
    return [
        format_duration(metrics.mean_jct_s),
        f"{metrics.mean_jct_s / study.ring_metrics.mean_jct_s:.3f}",
        format_duration(metrics.p95_jct_s),
        metrics.deadline_misses,
        metrics.avoidable_misses,
        f"{metrics.utilization:.0%}",
        f"{metrics.fairness:.3f}",
        metrics.reallocations,
    ]


def describe_trace(study: Study) -> str:
    span = format_duration(max(outcome.finish_s for outcome in study.ring.outcomes))
    return (
        f"Simulated {count_of(len(study.jobs), 'job')} over {span}. The figures are of the"
        f" {study.ring_metrics.jobs:,} on three or more hosts."
    )


def describe_network(study: Study, capacity: Mapping[str, int]) -> str:
    scenario, slots = study.scenario, max(capacity.values())
    rate = format_rate(scenario.link_bps)
    gpus = count_of(scenario.gpus_per_host, "GPU")
    where = f"One {scenario.target} switch with {rate} links, {gpus} a host, and no queue for hosts"
    if shape := scenario.topology:
        devices = sum(len(host.devices) for host in shape.hosts)
        where = f"Jobs queue for {count_of(devices, 'device')}"
    each = "" if len(capacity) == 1 else f" on each of {len(capacity)} {scenario.target} switches"
    at_most = "up to " if len(set(capacity.values())) > 1 else ""
    return (
        f"{where}. Memory: {at_most}{scenario.format_slots(slots)}{each},"
        f" {slots / study.need_slots:.0%} of the mean need."
    )


def memory_json(study: Study, capacity: Mapping[str, int]) -> dict[str, Any]:
    slots = max(capacity.values())
    return {
        "slots": slots,
        "bytes": slots * study.scenario.limits.slot_bytes,
        "mean_need_slots": round(study.need_slots, 3),
        "switches": dict(capacity),
    }
