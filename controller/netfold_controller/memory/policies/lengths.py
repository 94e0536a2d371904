"""Learns how far to trust the lengths that jobs declare, from the jobs that have ended."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from netfold import timing
from netfold_controller.memory.policies.policy import Demand

_REMEMBERED, _ENOUGH = 31, 5  # jobs
_SLACK_S = 5.0  # for late heartbeats, and for a job to shut down


@dataclass(frozen=True)
class TrackRecord:
    errors: tuple[float, ...] = ()  # of the latest jobs, as shares of their declared lengths
    ages_s: Mapping[str, float] = field(default_factory=dict)
    # Each group when it last had steps left, and the slots that it was then given.
    promises: Mapping[str, tuple[Demand, int]] = field(default_factory=dict)

    @property
    def doubt(self) -> float:
        """Evenly spread errors reach twice their median, which the odd cancelled job leaves be."""
        return min(1, 2 * statistics.median(self.errors)) if len(self.errors) >= _ENOUGH else 0

    def after_departures(self, groups: Sequence[Demand]) -> Self:
        ages_s = {group.id: group.age_s for group in groups}
        stayer = next((id_ for id_ in self.ages_s if id_ in ages_s), None)
        if stayer is None:  # a policy has no clock but the age of a group that stays
            return replace(self, ages_s=ages_s)
        elapsed_s, errors = ages_s[stayer] - self.ages_s[stayer], list(self.errors)
        for id_ in sorted(self.promises.keys() - ages_s.keys()):
            group, slots = self.promises[id_]
            due_s = group.age_s + (group.steps_left or 0) * timing.step_time_s(group.profile, slots)
            off_s = abs(self.ages_s[id_] + elapsed_s - due_s)
            errors.append(max(0, off_s - _SLACK_S) / max(due_s, _SLACK_S))
        return replace(self, errors=tuple(errors[-_REMEMBERED:]), ages_s=ages_s)

    def after_decision(self, groups: Sequence[Demand], slots: Mapping[str, int]) -> Self:
        promises = {
            group.id: (group, slots[group.id]) if group.steps_left else self.promises[group.id]
            for group in groups
            if group.steps_left or group.id in self.promises
        }
        return replace(self, promises=promises)
