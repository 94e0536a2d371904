"""Learns how far to trust the lengths that jobs declare, from the jobs that have ended."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from netfold import timing
from netfold_controller.memory.policies.policy import Demand

_MIN_SAMPLES, _MAX_SAMPLES = 5, 31
_SLACK_S = 5.0  # This allows for late heartbeats, and for a job to shut down.


@dataclass(frozen=True)
class LengthErrors:
    """This is the state of the `deadline` policy: how far recent jobs were from their forecasts."""

    errors: tuple[float, ...] = ()  # of the latest jobs, as shares of their declared lengths
    ages_s: Mapping[str, float] = field(default_factory=dict)
    # This holds the age at which each group was due to end, when it last had steps left.
    forecasts: Mapping[str, float] = field(default_factory=dict)
    lengths: Mapping[str, float] = field(default_factory=dict)  # the most steps that each had left

    @property
    def doubt(self) -> float:
        """Estimates the largest relative error as the 90th percentile, or twice the median if less.

        Twice the median is exact for uniformly distributed errors, and jobs that were cancelled do
        not move it.
        """
        if len(self.errors) < _MIN_SAMPLES:
            return 0
        errors = sorted(self.errors)
        return min(1, errors[len(errors) * 9 // 10], 2 * statistics.median(errors))

    def after_departures(self, groups: Sequence[Demand]) -> Self:
        """Returns the state with an error added for each group that has just left."""
        ages_s = {group.id: group.age_s for group in groups}
        survivor = next((id_ for id_ in self.ages_s if id_ in ages_s), None)
        if survivor is None:  # A policy's only clock is the age of a group that stays.
            return replace(self, ages_s=ages_s)
        elapsed_s, errors = ages_s[survivor] - self.ages_s[survivor], list(self.errors)
        for id_ in sorted(self.forecasts.keys() - ages_s.keys()):
            due_s = self.forecasts[id_]
            error_s = abs(self.ages_s[id_] + elapsed_s - due_s)
            errors.append(max(0, error_s - _SLACK_S) / max(due_s, _SLACK_S))
        return replace(self, errors=tuple(errors[-_MAX_SAMPLES:]), ages_s=ages_s)

    def after_decision(
        self, groups: Sequence[Demand], slots: Mapping[str, int], borrowers_s: Mapping[str, float]
    ) -> Self:
        """Returns the state with new forecasts, from the slots and the borrowers' step times."""
        forecasts = {}
        for group in groups:
            if group.steps_left:
                step_s = borrowers_s.get(group.id)
                step_s = step_s or timing.step_time_s(group.profile, slots[group.id])
                forecasts[group.id] = group.age_s + group.steps_left * step_s
            elif group.id in self.forecasts:
                forecasts[group.id] = self.forecasts[group.id]
        lengths = {g.id: max(self.lengths.get(g.id, 0), g.steps_left or 0) for g in groups}
        return replace(self, forecasts=forecasts, lengths=lengths)
