"""Turns a trace's rows into jobs to simulate, and notes each assumption that it makes."""

import math
import random
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from netfold import timing
from netfold.errors import InputError
from netfold.files import suggestion
from netfold_controller.simulator.models import GUESSED, MODELS, model_key
from netfold_controller.simulator.scenario import Scenario
from netfold_controller.simulator.traces.trace import ClusterTrace, TraceJob

_MIN_HOSTS_TO_GAIN = 3  # With two hosts, the ring is as fast as a switch.
_BUCKET_BYTES = 25 * 2**20  # DDP sums its last bucket after the backward pass has ended.


class StepCost(NamedTuple):
    """These are the fields of a timing profile that do not depend on the network."""

    step_bytes: float
    compute_s: float
    overlap_s: float = 0
    tail_share: float = 1


@dataclass(frozen=True, slots=True)
class SimulatedJob:
    """A simulated job is a job of the trace with every missing value filled in."""

    traced: TraceJob
    steps: float
    declared_steps: float  # what the policy is told
    step: StepCost
    hosts: int  # the fewest that hold its workers
    deadline_at: float  # infinite if it has none

    @property
    def can_gain(self) -> bool:
        """Returns whether a switch could speed the job up. The metrics cover only such jobs."""
        return self.hosts >= _MIN_HOSTS_TO_GAIN


def make_jobs(trace: ClusterTrace, scenario: Scenario) -> tuple[list[SimulatedJob], list[str]]:
    """Returns the jobs, and a note for each assumption made about a job that can gain.

    Raises InputError if the scenario names an unknown model.
    """
    if model_key(scenario.model) not in MODELS:
        hint = suggestion(scenario.model, MODELS)
        raise InputError(f"there is no model {scenario.model!r}; {hint}")
    # Each purpose has its own random stream, so that one option does not change another's draws.
    deadlines, errors = (random.Random(f"{use} {scenario.seed}") for use in ("due", "length"))
    link_bps = _host_link_bps(scenario)
    # These are the devices of the largest host, of the largest two, and so on.
    sizes = [len(host.devices) for host in scenario.topology.hosts] if scenario.topology else []
    seats = list(accumulate(sorted(sizes, reverse=True)))
    jobs, used = [], Counter[str]()
    for traced in trace.jobs:
        assumptions: list[str] = []
        step = _step(traced, scenario, assumptions)
        hosts = math.ceil(traced.workers / scenario.gpus_per_host)
        if seats:
            hosts = bisect_left(seats, traced.workers) + 1
        profile = timing.Profile(hosts, link_bps=link_bps, round_trip_s=1, **step._asdict())
        ring_step_s = timing.step_time_s(profile, 0)
        steps = _steps(traced, ring_step_s, assumptions)
        deadline_s = traced.deadline_s
        if deadline_s is None and scenario.draw_deadlines:
            deadline_s = steps * ring_step_s * deadlines.uniform(0.5, 1.5)
            assumptions.append("no deadline: drawn from 0.5 to 1.5 times the time on the ring")
        elif deadline_s is None:
            deadline_s = math.inf
            assumptions.append("no deadline, so no miss (--draw-deadlines makes some up)")
        declared = steps * (1 + errors.choice((-1, 1)) * scenario.length_error)
        job = SimulatedJob(traced, steps, declared, step, hosts, traced.submit_s + deadline_s)
        jobs.append(job)
        used.update(assumptions if job.can_gain else ())
    return jobs, [f"{count_of(count, 'job')}: {text}" for text, count in used.items()]


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _host_link_bps(scenario: Scenario) -> float:
    if not (topology := scenario.topology):
        return scenario.link_bps
    rates = (link.rate_bps for host in topology.hosts for link in topology.links_of(host.name))
    return min((rate or scenario.link_bps for rate in rates), default=scenario.link_bps)


def _step(job: TraceJob, scenario: Scenario, assumptions: list[str]) -> StepCost:
    """Returns the step that the trace measured, or else that of the job's model."""
    if job.step_bytes and job.compute_s is not None:
        return StepCost(job.step_bytes, job.compute_s, job.overlap_s, job.tail_share)
    if (key := model_key(job.model)) not in MODELS:
        key = model_key(scenario.model)
        assumptions.append(
            f"no model that is known, so taken to be {key} (--model chooses another)"
        )
    elif key in GUESSED:
        assumptions.append("gradient size and compute time are guesses for its model")
    else:
        assumptions.append("gradient size and compute time are its model's, on A100 GPUs")
    model = MODELS[key]
    if job.compute_s is not None:
        return StepCost(model.step_bytes, job.compute_s, job.overlap_s, job.tail_share)
    if not job.batch and model.sample_s:
        assumptions.append("no batch size, so its model's default")
    step_bytes = job.step_bytes or model.step_bytes
    compute_s = model.compute_s(job.batch, job.workers)
    if not scenario.overlap:
        return StepCost(step_bytes, compute_s)
    assumptions.append(
        f"{scenario.overlap:.0%} of the compute overlaps the all-reduces, as in DDP"
        " (--overlap changes that)"
    )
    overlap_s, tail_share = scenario.overlap * compute_s, min(1, _BUCKET_BYTES / step_bytes)
    return StepCost(step_bytes, compute_s - overlap_s, overlap_s, tail_share)


def _steps(job: TraceJob, ring_step_s: float, assumptions: list[str]) -> float:
    if job.steps and job.step_bytes and job.compute_s is not None:
        return job.steps
    if job.duration_s:
        assumptions.append("the duration is taken to be the time on the ring")
        return job.duration_s / ring_step_s if ring_step_s else 0
    assumptions.append("no duration, so its steps times a step on the ring")
    return job.steps or 0
