"""Turns an experiment's `churn` into jobs and faults, all drawn from its seed."""

import math
import random
from collections.abc import Iterator

from netfold.topology import Topology
from netfold_controller.supervisor.cluster import CONTROLLER
from netfold_lab.experiments.spec import ChurnSpec, ExperimentJobSpec, ExperimentSpec, FaultSpec

# No rank is killed this soon after it starts, or its peers would wait for it at the rendezvous.
_RENDEZVOUS_S = 2.0
_MAX_DOWN_S = 2.0


def with_churn(spec: ExperimentSpec, topology: Topology) -> ExperimentSpec:
    """Returns the experiment with its random jobs and kills added.

    The file's own jobs are never killed, so they show whether a long job survives the churn.
    """
    if not spec.churn:
        return spec
    rng = random.Random(spec.seed)
    jobs = list(_arrivals(spec.churn, topology, rng))
    faults = list(_kills(spec.churn, topology, jobs, rng))
    return spec.model_copy(update={"jobs": spec.jobs + jobs, "faults": spec.faults + faults})


def _random_times_s(every_s: float, until_s: float, rng: random.Random) -> Iterator[float]:
    at_s = 0.0
    while at_s < until_s:
        yield at_s
        at_s += rng.uniform(0.5, 1.5) * every_s


def _arrivals(
    churn: ChurnSpec, topology: Topology, rng: random.Random
) -> Iterator[ExperimentJobSpec]:
    hosts, largest = [host.name for host in topology.hosts], churn.load
    for number, at_s in enumerate(_random_times_s(churn.job_every_s, churn.for_s, rng), 1):
        load = {
            "size_bytes": max(4, round(largest.size_bytes * rng.uniform(0.25, 1))),
            "steps": max(1, round(largest.steps * rng.uniform(0.25, 1))),
        }
        order, workers = rng.sample(hosts, len(hosts)), rng.randint(2, churn.most_workers)
        if churn.most_ranks_per_host > 1:
            order = order[: math.ceil(workers / rng.randint(1, churn.most_ranks_per_host))]
        job = ExperimentJobSpec(
            name=f"churn-{number}",
            load=largest.model_copy(update=load),
            hosts=order,
            workers=workers,
            lane_bits=rng.choice([32, 32, 16]),
        )
        yield job.model_copy(update={"start_s": at_s})


def _kills(
    churn: ChurnSpec, topology: Topology, jobs: list[ExperimentJobSpec], rng: random.Random
) -> Iterator[FaultSpec]:
    switches = [switch.name for switch in topology.switches if switch.aggregates]
    if not churn.kill:
        return
    for at_s in _random_times_s(churn.kill_every_s, churn.for_s, rng):
        victims = {
            "switch": [(name, 0) for name in switches],
            "controller": [(CONTROLLER, 0)],
            "rank": [
                (job.name, rank)
                for job in jobs
                if 0 < at_s - job.start_s - _RENDEZVOUS_S < _duration_s(job)
                for rank in range(job.workers or 0)
            ],
        }[rng.choice(churn.kill)]
        if victims and at_s:
            name, rank = rng.choice(victims)
            down_s = rng.uniform(0, _MAX_DOWN_S)
            yield FaultSpec.model_construct(at_s=at_s, for_s=down_s, kill=name, rank=rank)


def _duration_s(job: ExperimentJobSpec) -> float:
    return job.load.steps * job.load.compute_s if job.load else 0
