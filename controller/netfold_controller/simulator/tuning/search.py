"""Searches a policy's parameters on the earlier part of a trace, and validates on the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import optuna

from netfold.errors import InputError, NetfoldError
from netfold_controller.memory.policies.loading import PolicyChoice, PolicyError
from netfold_controller.simulator.allocators import BASELINES
from netfold_controller.simulator.results.metrics import RunMetrics
from netfold_controller.simulator.scenario import MemorySize
from netfold_controller.simulator.study import Study
from netfold_controller.simulator.tuning.objectives import loss
from netfold_controller.simulator.tuning.space import search_space
from netfold_controller.simulator.tuning.trials import TrialFile, TuningTrial

_DIGITS = 4  # More significant digits in a parameter would only look exact.


class Evaluation(NamedTuple):
    choice: PolicyChoice
    earlier: RunMetrics  # on the part that was searched
    later: RunMetrics


class ParameterSearch:
    """A search tries a policy's parameters with Optuna, and saves every trial.

    The parameters that `choice` gives stay fixed. The constructor raises InputError if none is left
    to search, or if the trace cannot be split.
    """

    def __init__(
        self,
        whole: Study,
        choice: PolicyChoice,
        memory: MemorySize | None,
        objectives: Sequence[str],
        holdout: float,
    ) -> None:
        if choice.name in BASELINES:
            raise InputError(f"{choice.name} is a baseline, and has no parameters to tune")
        self.objectives = objectives
        self.earlier, self.later = _split(whole, holdout)
        self.capacity = self.earlier.capacity(memory)
        self._start = self.earlier.with_default_shares(choice, self.capacity)
        policy = self._start.load()
        self._defaults = policy.model_dump(mode="json")
        if not (space := search_space(policy, choice.parameters)):
            raise InputError(
                f"policy {choice.name} has nothing to search. It needs a number, a flag or a"
                " literal among its parameters, other than those that are given a value"
            )
        self.space = space
        self.saved = TrialFile(
            policy, self.earlier.trace.jobs, whole.scenario, self.capacity, choice, objectives
        )

    def run(self, trials: int) -> Iterator[TuningTrial]:
        """Yields new trials until there are `trials` in all.

        The first trial uses the default parameters, and raises PolicyError if it fails. A later
        failure is recorded, and the search goes on.
        """
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampled = optuna.create_study(directions=["minimize"] * len(self.objectives))
        for trial in self.saved.trials:
            self._add_to_sampler(sampled, trial)
        while (number := len(self.saved.trials)) < trials:
            if number:
                parameters = self._sample(sampled, number)
            else:
                parameters = {name: self._defaults[name] for name in self.space}
            known = (trial for trial in self.saved.trials if trial.parameters == parameters)
            trial = next(known, None) or self._run_trial(parameters)
            if not number and trial.failure:
                raise PolicyError(trial.failure)
            self.saved.add(trial)
            self._add_to_sampler(sampled, trial)
            yield trial

    def _sample(self, sampled: optuna.Study, number: int) -> dict[str, Any]:
        # A seed for each trial makes a resumed search the same as an unbroken one.
        seed = (self.earlier.scenario.seed * 100_003 + number) % 2**32
        sampled.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=False)
        asked = sampled.ask(self.space)
        # This trial is discarded, because `_add_to_sampler` adds the one with rounded values.
        sampled.tell(asked, state=optuna.trial.TrialState.FAIL)
        return {name: self._rounded(name, value) for name, value in asked.params.items()}

    def _rounded(self, name: str, value: Any) -> Any:
        rounded = float(f"{value:.{_DIGITS}g}") if isinstance(value, float) else value
        return rounded if self._in_range(name, rounded) else value

    def _in_range(self, name: str, value: Any) -> bool:
        match self.space[name]:
            case optuna.distributions.CategoricalDistribution(choices=choices):
                return value in choices
            case optuna.distributions.FloatDistribution(low=low, high=high) | (
                optuna.distributions.IntDistribution(low=low, high=high)
            ):
                return isinstance(value, int | float) and low <= value <= high
        return False

    def _add_to_sampler(self, sampled: optuna.Study, trial: TuningTrial) -> None:
        if trial.metrics and all(self._in_range(*pair) for pair in trial.parameters.items()):
            values = list(self.losses(trial.metrics))
            sampled.add_trial(
                optuna.create_trial(
                    params=trial.parameters, distributions=self.space, values=values
                )
            )

    def _run_trial(self, parameters: dict[str, Any]) -> TuningTrial:
        try:
            result = self.earlier.simulate(self._choice(parameters), self.capacity)
        except NetfoldError as error:  # A policy may refuse a combination of values.
            return TuningTrial(parameters=parameters, failure=str(error))
        return TuningTrial(parameters=parameters, metrics=result.metrics)

    def _choice(self, parameters: dict[str, Any]) -> PolicyChoice:
        return PolicyChoice(name=self._start.name, parameters=self._start.parameters | parameters)

    def losses(self, metrics: RunMetrics) -> tuple[float, ...]:
        return tuple(loss(metrics, objective) for objective in self.objectives)

    def front(self, trials: int) -> list[TuningTrial]:
        """Returns the Pareto front of the first `trials` trials, ordered by the first objective.

        With one objective, that is the best trial alone. Ties go to the lower mean completion time,
        and then to the earlier trial.
        """
        scored = [
            (self.losses(trial.metrics), trial.metrics.mean_jct_s, number, trial)
            for number, trial in enumerate(self.saved.trials[:trials])
            if trial.metrics
        ]
        front, lowest = [], float("inf")
        for losses, _, _, trial in sorted(scored):
            if losses[-1] < lowest:
                front.append(trial)
                lowest = losses[-1]
        return front

    def evaluate(self, trial: TuningTrial) -> Evaluation:
        """Simulates a trial's parameters on the held-out part of the trace."""
        assert trial.metrics
        choice = self._choice(trial.parameters)
        return Evaluation(choice, trial.metrics, self.later.simulate(choice, self.capacity).metrics)

    def verdict(self, start: Evaluation, winner: Evaluation) -> str:
        """Returns `better`, `worse`, `mixed` or `same`, by the held-out part of the trace."""
        pairs = list(zip(self.losses(winner.later), self.losses(start.later), strict=True))
        gains, loses = any(new < old for new, old in pairs), any(new > old for new, old in pairs)
        if gains:
            return "mixed" if loses else "better"
        return "worse" if loses else "same"

    def most_balanced(self, front: Sequence[Evaluation]) -> int:
        """Returns the index of the point nearest to the ideal, with each range scaled to 1."""
        points = [self.losses(point.earlier) for point in front]
        ranges = [(min(axis), max(axis) - min(axis) or 1) for axis in zip(*points, strict=True)]
        distances = [
            sum(((x - low) / span) ** 2 for x, (low, span) in zip(p, ranges, strict=True))
            for p in points
        ]
        return distances.index(min(distances))


def _split(whole: Study, holdout: float) -> tuple[Study, Study]:
    """Splits at a submission time, so that about `holdout` of the jobs that can gain come later."""
    trace = whole.trace
    times_s = [job.traced.submit_s for job in whole.jobs if job.can_gain]
    wanted_s = times_s[min(len(times_s) - 1, round(len(times_s) * (1 - holdout)))]
    cut_s = next((at_s for at_s in times_s if at_s >= wanted_s and at_s > times_s[0]), None)
    if cut_s is None:
        raise InputError(
            f"{trace.source}: all its jobs of three or more hosts come at one time,"
            " so there is no later part to validate on"
        )

    def part(name: str, is_later: bool) -> Study:
        jobs = tuple(job for job in trace.jobs if (job.submit_s >= cut_s) == is_later)
        return Study(replace(trace, source=f"{trace.source} ({name})", jobs=jobs), whole.scenario)

    return part("earlier part", False), part("later part", True)
