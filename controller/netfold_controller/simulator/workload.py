"""Fills in what a trace lacks, and says by which rule."""

import math
import random
from collections import Counter
from dataclasses import dataclass

from netfold import timing
from netfold.errors import InputError
from netfold.files import suggestion
from netfold_controller.simulator.models import GUESSED, MODELS, model_key
from netfold_controller.simulator.scenario import Scenario
from netfold_controller.simulator.traces.trace import LEAST_WORKERS_TO_GAIN, Trace, TraceJob


@dataclass(frozen=True, slots=True)
class Job:
    traced: TraceJob
    steps: float
    declared_steps: float  # what the policy is told
    step_bytes: float
    compute_s: float
    deadline_at: float  # infinite if it has none

    @property
    def counts(self) -> bool:
        """Whether a switch could speed it up, which is what the figures are about."""
        return self.traced.workers >= LEAST_WORKERS_TO_GAIN


def make_jobs(trace: Trace, scenario: Scenario) -> tuple[list[Job], list[str]]:
    """Also returns a note for each rule that was used on a job that counts."""
    if model_key(scenario.model) not in MODELS:
        hint = suggestion(scenario.model, MODELS)
        raise InputError(f"there is no model {scenario.model!r}; {hint}")
    # A stream for each purpose, so that one option does not change another's draws.
    deadlines, errors = (random.Random(f"{use} {scenario.seed}") for use in ("due", "length"))
    link_bps = _host_link_bps(scenario)
    jobs, used = [], Counter[str]()
    for traced in trace.jobs:
        rules: list[str] = []
        step_bytes, compute_s = _step(traced, scenario, rules)
        profile = timing.Profile(traced.workers, step_bytes, compute_s, link_bps, 1)
        ring_step_s = timing.step_time_s(profile, 0)
        steps = _steps(traced, ring_step_s, rules)
        deadline_s = traced.deadline_s
        if deadline_s is None and scenario.draw_deadlines:
            deadline_s = steps * ring_step_s * deadlines.uniform(0.5, 1.5)
            rules.append("no deadline: drawn from 0.5 to 1.5 times the time on the ring")
        elif deadline_s is None:
            deadline_s = math.inf
            rules.append("no deadline, so no miss (--draw-deadlines makes some up)")
        declared = steps * (1 + errors.choice((-1, 1)) * scenario.length_error)
        job = Job(traced, steps, declared, step_bytes, compute_s, traced.submit_s + deadline_s)
        jobs.append(job)
        used.update(rules if job.counts else ())
    return jobs, [f"{count_of(count, 'job')}: {rule}" for rule, count in used.items()]


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _host_link_bps(scenario: Scenario) -> float:
    if not (shape := scenario.topology):
        return scenario.link_bps
    rates = (link.rate_bps for host in shape.hosts for link in shape.links_of(host.name))
    return min((rate or scenario.link_bps for rate in rates), default=scenario.link_bps)


def _step(job: TraceJob, scenario: Scenario, rules: list[str]) -> tuple[float, float]:
    """The bytes and the compute time of a step."""
    if job.step_bytes and job.compute_s is not None:
        return job.step_bytes, job.compute_s
    if (key := model_key(job.model)) not in MODELS:
        key = model_key(scenario.model)
        rules.append(f"no model that is known, so taken to be {key} (--model chooses another)")
    elif key in GUESSED:
        rules.append("gradient size and compute time are guesses for its model")
    else:
        rules.append("gradient size and compute time are its model's, on A100 GPUs")
    model = MODELS[key]
    if job.compute_s is not None:
        return model.step_bytes, job.compute_s
    if not job.batch and model.sample_s:
        rules.append("no batch size, so the usual one for its model")
    return job.step_bytes or model.step_bytes, model.compute_s(job.batch, job.workers)


def _steps(job: TraceJob, ring_step_s: float, rules: list[str]) -> float:
    if job.steps and job.step_bytes and job.compute_s is not None:
        return job.steps
    if job.duration_s:
        rules.append("the duration is taken to be the time on the ring")
        return job.duration_s / ring_step_s if ring_step_s else 0
    rules.append("no duration, so its steps times a step on the ring")
    return job.steps or 0
