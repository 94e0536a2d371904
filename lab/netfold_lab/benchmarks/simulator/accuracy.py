"""Simulates an experiment that `netfold lab` ran, and compares the completion times.

The simulator is given the experiment file and the time at which each job's ranks had met, since
Python's start takes a varying time. Nothing else that was measured goes in.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from netfold.errors import InputError
from netfold.files import ForeignModel, read_json
from netfold_controller.memory.groups import ASSUMED_ROUND_TRIP_S
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.simulator.scenario import MemorySize, Scenario
from netfold_controller.simulator.study import Study
from netfold_controller.simulator.traces.trace import TraceJob, make_trace
from netfold_lab.experiments.plan import ExperimentRun, plan_runs


@dataclass(frozen=True)
class RunAccuracy:
    """These are the completion times of one run's synthetic jobs, by name."""

    run: str
    real_s: dict[str, float]
    simulated_s: dict[str, float]


class _MeasuredJob(ForeignModel):
    run: int
    job: str
    began_s: float | None
    completion_s: float | None


class _MeasuredJobs(ForeignModel):
    jobs: list[_MeasuredJob]


class _JobDeadline(ForeignModel):
    name: str
    deadline_s: float | None


class _JobDeadlines(ForeignModel):
    jobs: list[_JobDeadline]


def bench_accuracy(folder: Path) -> Iterator[RunAccuracy]:
    """Compares each run in a folder of results with its simulation.

    Raises InputError if a file is missing or malformed, or if a synthetic job did not finish.
    """
    rows = read_json(folder / "results.json").parse(_MeasuredJobs).jobs
    for run in plan_runs(folder / "experiment.yaml", {}):
        began_s, real_s = {}, {}
        measured = {row.job: row for row in rows if row.run == run.number}
        for name in (job.name for job in run.spec.jobs if job.load):
            row = measured.get(name)
            if row is None or row.began_s is None or not row.completion_s:
                raise InputError(f"{folder}: job {name!r} did not finish in run {run.number}")
            began_s[name], real_s[name] = row.began_s, row.completion_s
        timeline = read_json(folder / "runs" / f"{run.number:03}" / "timeline.json")
        deadlines_s = {job.name: job.deadline_s for job in timeline.parse(_JobDeadlines).jobs}
        simulated_s = _simulate(run, str(folder), began_s, deadlines_s)
        yield RunAccuracy(run.label or str(run.policy), real_s, simulated_s)


def _simulate(
    run: ExperimentRun,
    source: str,
    began_s: Mapping[str, float],
    deadlines_s: Mapping[str, float | None],
) -> dict[str, float]:
    jobs = []
    for job in run.spec.jobs:
        if not job.load:
            continue
        due_s = deadlines_s.get(job.name)
        if job.load.collectives != ["all_reduce"]:
            raise InputError(
                f"{source}: job {job.name!r} does more than the simulator's all-reduce"
            )
        jobs.append(
            TraceJob(
                submit_s=began_s[job.name],
                workers=len(run.hosts_of(job)),
                name=job.name,
                deadline_s=None if due_s is None else due_s - began_s[job.name],
                steps=job.load.steps,
                step_bytes=job.load.size_bytes,
                compute_s=job.load.compute_s,
                weight=job.weight,
                min_slots=job.min_slots or 0,
                max_slots=job.max_slots,
            )
        )
    scenario = Scenario(topology=run.topology, round_trip_s=ASSUMED_ROUND_TRIP_S)
    study = Study(make_trace(source, "lab", jobs, Counter()), scenario)
    if len(study.jobs) < len(jobs):
        raise InputError(
            f"{source}: a job of run {run.number} has more workers than the topology has devices,"
            " so the simulator cannot run it"
        )
    # The simulator would search for `static`'s shares, where the controller takes the default.
    policy = PolicyChoice(name=run.policy.name, parameters=run.policy.load().model_dump())
    result = study.simulate(policy, study.capacity(MemorySize(run.spec.slots)))
    return {outcome.job.traced.name: outcome.jct_s for outcome in result.run.outcomes}
