"""Finds each group a region of the size that it was given, and moves as few leases as it can."""

import bisect
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple


class Claim(NamedTuple):
    """A request for the same number of slots on each of some switches."""

    slots: int
    switches: Sequence[str]
    tenant: str = ""


class Allocation(NamedTuple):
    """Says where a claim's slots start on each switch."""

    slots: int
    bases: dict[str, int]  # by switch


def assign_regions(
    capacity: Mapping[str, int],
    claims: Mapping[str, Claim],
    current: Mapping[str, Allocation],
    pinned: Collection[str] = (),
) -> dict[str, Allocation]:
    """Returns the groups that need a new place. Every other group with a claim keeps its own.

    A group that is pinned keeps its place whatever happens. Only that can leave a claim without
    one, so long as the claims on each switch add up to no more than its capacity.

    A tenant that needs room moves all of its own leases before any other tenant's. Those that must
    move for it are then placed first, at one end, where they will not be in its way again.
    """
    staying = {
        group: place
        for group, place in current.items()
        if group in pinned or (group in claims and claims[group].slots == place.slots)
    }
    batch, displaced, needy = 1, set[str](), set[str]()
    while True:
        placed, crowded = _fit(capacity, claims, staying, displaced)
        needy = needy or {claims[group].tenant for group in crowded}
        full = set().union(*crowded.values())
        movable = [
            group
            for group, place in staying.items()
            if group not in pinned and not full.isdisjoint(place.bases)
        ]
        if not movable:
            return placed
        # Compaction: the smallest leases move first, and twice as many each time that fails.
        own = [group for group in movable if claims[group].tenant in needy]
        for group in sorted(own or movable, key=lambda group: staying[group].slots)[:batch]:
            del staying[group]
            if not own:
                displaced.add(group)
        batch = 1 if 0 < len(own) <= batch else 2 * batch


def _fit(
    capacity: Mapping[str, int],
    claims: Mapping[str, Claim],
    staying: Mapping[str, Allocation],
    first: Collection[str],
) -> tuple[dict[str, Allocation], dict[str, set[str]]]:
    """Best fit, largest first. Also returns the claims that found no gap, and on what switches."""
    gaps = {switch: _gaps(switch, slots, staying) for switch, slots in capacity.items()}
    placed, crowded = {}, {}
    for group, claim in sorted(claims.items(), key=lambda c: (c[0] not in first, -c[1].slots)):
        if group in staying or not claim.slots:
            continue
        best = {name: bisect.bisect_left(gaps[name], (claim.slots, 0)) for name in claim.switches}
        if full := {switch for switch, index in best.items() if index == len(gaps[switch])}:
            crowded[group] = full
            continue
        placed[group] = Allocation(claim.slots, {})
        for switch, index in best.items():
            size, base = gaps[switch].pop(index)
            placed[group].bases[switch] = base
            bisect.insort(gaps[switch], (size - claim.slots, base + claim.slots))
    return placed, crowded


def _gaps(switch: str, capacity: int, staying: Mapping[str, Allocation]) -> list[tuple[int, int]]:
    """The size and the base of each free run, smallest first."""
    taken = sorted((p.bases[switch], p.slots) for p in staying.values() if switch in p.bases)
    gaps, free_from = [], 0
    for base, slots in [*taken, (capacity, 0)]:
        gaps.append((base - free_from, free_from))
        free_from = base + slots
    return sorted(gaps)
