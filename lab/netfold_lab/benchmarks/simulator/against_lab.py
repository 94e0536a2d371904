"""Simulates what `netfold lab` ran, and sets the two side by side. Give it the results' folders.

The simulator is given the experiment file and the time at which each job's ranks had met, since
Python's start takes a varying time. Nothing else that was measured goes in.
"""

import statistics
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from netfold.files import read_json
from netfold_controller.simulator.scenario import Memory, Scenario
from netfold_controller.simulator.study import Study
from netfold_controller.simulator.traces.trace import TraceJob, make_trace
from netfold_lab.experiments.plan import Run, plan_runs


def predict(run: Run, measured: dict[str, Any], deadlines_s: dict[str, Any]) -> dict[str, float]:
    """Each synthetic job's completion time."""
    jobs = [
        TraceJob(
            submit_s=(began_s := measured[job.name]["began_s"]),
            workers=len(run.hosts_of(job)),
            name=job.name,
            deadline_s=deadlines_s[job.name] and deadlines_s[job.name] - began_s,
            steps=job.load.steps,
            step_bytes=job.load.size_bytes,
            compute_s=job.load.compute_s,
            weight=job.weight,
            min_slots=job.min_slots or 0,
            max_slots=job.max_slots,
        )
        for job in run.spec.jobs
        if job.load
    ]
    study = Study(make_trace(run.label, "lab", jobs, Counter()), Scenario(topology=run.topology))
    result = study.simulate(run.policy, study.capacity(Memory(run.spec.slots)))
    return {outcome.job.traced.name: outcome.jct_s for outcome in result.run.outcomes}


def compare(folder: Path) -> None:
    rows = read_json(folder / "results.json").data["jobs"]
    for run in plan_runs(folder / "experiment.yaml", {}):
        measured = {row["job"]: row for row in rows if row["run"] == run.number}
        timeline = read_json(folder / "runs" / f"{run.number:03}" / "timeline.json").data
        predicted = predict(run, measured, {j["name"]: j["deadline_s"] for j in timeline["jobs"]})
        times_s = {name: (measured[name]["completion_s"], at) for name, at in predicted.items()}
        real_s, simulated_s = zip(*times_s.values(), strict=True)
        times_s["mean"] = statistics.fmean(real_s), statistics.fmean(simulated_s)
        print(run.label or run.spec.policy)
        for name, (real, simulated) in times_s.items():
            error = simulated / real - 1
            print(f"  {name:10} real {real:6.2f} s  simulated {simulated:6.2f} s  {error:+6.1%}")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        compare(Path(argument))
