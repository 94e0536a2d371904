"""Predicts what an owner and its borrowers gain from a region that they share in time."""

from functools import lru_cache
from typing import NamedTuple

from netfold import timing
from netfold_controller.memory.policies.policy import Demand, max_borrowers, why_cannot_borrow

MIN_AVAILABILITY = 0.25  # Below this, the tries that fail cost more than the others gain.
_MAX_CONTENTION = 1e6  # This stands for a borrower that never pauses, and keeps sums finite.
_NO_GAIN = 1e-9


@lru_cache(maxsize=8192)
def _times_s(profile: timing.Profile, slots: int) -> tuple[float, float, float]:
    """Returns the all-reduce's time on the ring and with the slots, and the step's on the ring."""
    ring_s = timing.allreduce_time_s(profile, 0)
    return ring_s, timing.allreduce_time_s(profile, slots), timing.step_time_with_s(profile, ring_s)


def gain_of_lease(group: Demand, slots: int) -> float:
    """Returns how much faster than on the ring a group steps with a lease of its own."""
    _, leased_s, ring_step_s = _times_s(group.profile, slots)
    return ring_step_s / timing.step_time_with_s(group.profile, leased_s) - 1 if ring_step_s else 0


class Borrower(NamedTuple):
    """A borrower holds the terms of the model that do not depend on the other borrowers."""

    group: Demand
    promised_gain: float  # what the lease that it gave up was worth
    sole_availability: float
    contention: float
    times_s: tuple[float, float, float]

    def availability(self, crowding: float) -> float:
        return self.sole_availability / (crowding - self.contention)

    def step_s(self, crowding: float) -> float:
        ring_s, leased_s, _ = self.times_s
        allreduce_s = ring_s - self.availability(crowding) * (ring_s - leased_s)
        return timing.step_time_with_s(self.group.profile, allreduce_s)

    def gain(self, crowding: float) -> float:
        return self.times_s[2] / self.step_s(crowding) - 1


@lru_cache(maxsize=8192)
def _terms(profile: timing.Profile, slots: int, owner: timing.Profile) -> tuple[float, float]:
    contention = min(_MAX_CONTENTION, timing.contention(profile, slots))
    return timing.availability(profile, slots, owner), contention


@lru_cache(maxsize=8192)
def _owner_terms(profile: timing.Profile, slots: int) -> tuple[float, float]:
    """Returns the share of the time that an owner is idle, and its share of the full rate."""
    idle = 1 / (1 + timing.contention(profile, slots))
    return idle, min(1, slots / timing.full_rate_slots(profile))


def most_idle(owner: Demand) -> float:
    """Returns the share of the time for which an owner at its full rate leaves its region idle."""
    return _owner_terms(owner.profile, owner.max_slots)[0]


class Region:
    """A region is an owner's slots, and the groups that borrow them. It never changes."""

    __slots__ = ("borrowers", "crowding", "gain", "owner", "rate_share", "slots", "vacancy")

    def __init__(self, owner: Demand, slots: int, borrowers: tuple[Borrower, ...] = ()) -> None:
        self.owner, self.slots, self.borrowers = owner, slots, borrowers
        self.crowding = 1 + sum(borrower.contention for borrower in borrowers)
        self.gain = sum(b.group.weight * b.gain(self.crowding) for b in borrowers)
        idle, self.rate_share = _owner_terms(owner.profile, slots)
        # This is the availability that one more borrower could have at most.
        self.vacancy = idle / self.crowding if len(borrowers) < max_borrowers(slots) else 0

    def resized(self, slots: int) -> "Region":
        if slots == self.slots:
            return self
        borrowers = (self._borrower(b.group, b.promised_gain, slots) for b in self.borrowers)
        return Region(self.owner, slots, tuple(borrowers))

    def without(self, group: Demand) -> "Region":
        others = tuple(b for b in self.borrowers if b.group is not group)
        return Region(self.owner, self.slots, others)

    def joined_by(self, group: Demand, promised_gain: float, threshold: float) -> "Region | None":
        """Returns the region with one more borrower, or None if that would serve any too badly.

        A group that borrows here already has an easier test than a new one, by `threshold`, so
        that noisy measurements do not move it in and out.
        """
        if group.borrows_from == self.owner.id:
            min_availability, premium = MIN_AVAILABILITY * (1 - threshold), 1.0
        else:
            min_availability, premium = MIN_AVAILABILITY, 1 + threshold
        if self.vacancy <= min_availability or self.slots < group.min_useful_slots:
            return None
        if why_cannot_borrow(group, self.owner, self.slots) or not group.profile.step_bytes:
            return None
        borrowers = (*self.borrowers, self._borrower(group, promised_gain, self.slots))
        crowding = self.crowding + borrowers[-1].contention
        if any(b.availability(crowding) < min_availability for b in borrowers):
            return None
        if any(b.gain(crowding) < premium * b.promised_gain + _NO_GAIN for b in borrowers):
            return None
        return Region(self.owner, self.slots, borrowers)

    def _borrower(self, group: Demand, promised_gain: float, slots: int) -> Borrower:
        terms = _terms(group.profile, slots, self.owner.profile)
        times_s = _times_s(group.profile, min(slots, group.max_slots))
        return Borrower(group, promised_gain, *terms, times_s)
