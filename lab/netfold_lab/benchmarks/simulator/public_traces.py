"""Compares the policies on the public ITP and Philly traces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from netfold.errors import InputError
from netfold.files import suggestion
from netfold.topology import load_topology
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.simulator.scenario import MemorySize, Scenario
from netfold_controller.simulator.study import PolicyResult, Study
from netfold_controller.simulator.traces import load_trace

POLICIES = ("static", "fcfs", "fair", "jct", "edf", "deadline", "shared", "unlimited")
# Only these read a job's declared length, so only they are also run with a wrong one.
POLICIES_WITH_LENGTHS = ("edf", "deadline")
LENGTH_ERROR = 0.1


@dataclass(frozen=True)
class _TraceCase:
    path: Path
    scenario: Scenario = field(default_factory=Scenario)
    memory: str = "50%"


@dataclass(frozen=True)
class PolicyScore:
    avoidable_misses: int
    mean_jct_of_ring: float


@dataclass(frozen=True)
class TraceScores:
    """These are the scores of every policy in one case."""

    case: str
    jobs: int
    slots: int
    policies: dict[str, PolicyScore]
    ring_avoidable_misses: int
    static_shares: int
    with_wrong_lengths: dict[str, PolicyScore]  # empty if the case has wrong lengths of its own


def bench_public_traces(data: Path, names: Sequence[str]) -> Iterator[TraceScores]:
    """Simulates the named cases, or all of them if none is named.

    Raises InputError, before it simulates any, if a name is unknown or a trace is not in `data`.
    """
    cases = _cases(data)
    for name in names or cases:
        if name not in cases:
            raise InputError(f"there is no case {name!r}; {suggestion(name, cases)}")
        if not cases[name].path.is_file():
            raise InputError(f"{cases[name].path}: there is no such trace; check --data")
    for name in names or cases:
        yield _score(name, cases[name])


def _cases(data: Path) -> dict[str, _TraceCase]:
    itp, cases = data / "itp-traces", {}
    for gpus, gbps, number in product((1, 8), (25, 100), ("02", "03", "04")):
        name = f"itp-{number}{'-8gpus' if gpus == 8 else ''}{'-100g' if gbps == 100 else ''}"
        scenario = Scenario(link_bps=gbps * 1e9, gpus_per_host=gpus)
        cases[name] = _TraceCase(itp / f"cluster{number}.csv", scenario)
    for number in ("01", "05", "08"):
        cases[f"itp-{number}"] = _TraceCase(itp / f"cluster{number}.csv")
    cases["itp-195job"] = _TraceCase(itp / "195job.csv")
    for path in sorted(data.glob("philly-traces/*.trace")):
        cases[f"philly-{path.stem}"] = _TraceCase(path, Scenario(draw_deadlines=True))
    path = itp / "cluster03.csv"
    for percent in (25, 100, 200):
        cases[f"itp-03-memory-{percent}"] = _TraceCase(path, memory=f"{percent}%")
    cases["itp-03-wrong-lengths"] = _TraceCase(path, Scenario(length_error=0.3))
    topology = load_topology("leaf-spine:8x8,devices=8")
    cases["itp-03-queued"] = _TraceCase(path, Scenario(topology=topology))
    return cases


def _score(name: str, case: _TraceCase) -> TraceScores:
    study = Study(load_trace(case.path), case.scenario)
    capacity, ring = study.capacity(MemorySize.parse(case.memory)), study.ring_metrics

    def run(study: Study, policies: Sequence[str]) -> dict[str, PolicyResult]:
        return {policy: study.simulate(PolicyChoice(name=policy), capacity) for policy in policies}

    def scores(results: dict[str, PolicyResult]) -> dict[str, PolicyScore]:
        return {
            policy: PolicyScore(r.metrics.avoidable_misses, r.metrics.mean_jct_s / ring.mean_jct_s)
            for policy, r in results.items()
        }

    exact, wrong = run(study, POLICIES), {}
    if not case.scenario.length_error:
        scenario = replace(case.scenario, length_error=LENGTH_ERROR)
        wrong = run(Study(study.trace, scenario), POLICIES_WITH_LENGTHS)
    return TraceScores(
        case=name,
        jobs=ring.jobs,
        slots=max(capacity.values()),
        policies=scores(exact),
        ring_avoidable_misses=ring.avoidable_misses,
        static_shares=exact["static"].choice.parameters["shares"],
        with_wrong_lengths=scores(wrong),
    )
