"""Decides how to divide a group's work between the switch and the ring. It runs on rank 0.

A ring of n members sums e = n / 2(n - 1) bytes for each that it sends. So if it sums R alone, it
can sum R - e·S beside a switch that sums S. The controller's advice gives R and S at first, and the
group's own measurements replace them. There are three outcomes:

    the switch alone   the ring would have too little to do
    both               each takes its share of every large tensor
    the ring alone     the switch adds nothing, because it is flooded or slow, or takes the
                       processor from the ring

An unused path cannot be measured. So measurements that overrule the advice are forgotten after a
while, and the group tries the advice again. It waits twice as long after each try that fails.
"""

import math
from collections import deque
from enum import Enum, auto
from typing import NamedTuple

from netfold.timing import MIN_RING_SHARE, detour_s, ring_efficiency

_MAX_RING_SHARE = 0.93  # Past this, the switch saves less than the halts cost.
# A switch that finishes early costs less than one that the ring must wait for.
_SWITCH_CAUTION = 0.93
_AS_QUICK = (
    0.9  # A switch this near to the ring's rate is kept, since it needs less processor time.
)
_FIXED_MIN_BYTES = 2**20
# A try of the advice costs about one detour. This much time between tries makes that negligible.
_DETOURS_BETWEEN_TRIES, _MIN_S_BETWEEN_TRIES = 200, 10.0
_MAX_DOUBLINGS = 3
_DETOURS_IN_SAMPLE = 3  # The time of a shorter segment says more of latency than of rate.


class PathSplit(NamedTuple):
    """The share of a tensor that the ring sums beside the switch, if it has `min_bytes` or more."""

    ring_share: float = 0
    min_bytes: float = math.inf


class PathAdvice(NamedTuple):
    """What the controller's model expects of a lease. Without rates, its share is final."""

    ring_share: float = 0
    switch_bps: float = 0
    ring_bps: float = 0  # of the ring alone
    round_trip_s: float = 0


class _Paths(Enum):
    SWITCH = auto()
    BOTH = auto()
    RING = auto()


class PathBalancer:
    """Turns advice and measurements into `split`, or into `shuns_switch` if the ring is better."""

    def __init__(self, members: int) -> None:
        self.split = PathSplit()
        self._members = members
        self._efficiency = ring_efficiency(self._members)
        self._advice, self._lease, self._paths = PathAdvice(), 0, _Paths.SWITCH
        self._switch_bps: float | None = None
        # Of two segments the quicker counts, since a peer or TCP may have been slow in the other.
        self._ring_bps: deque[float] = deque(maxlen=2)
        self._joint_bps: deque[float] = deque(maxlen=2)  # R, as it seems while both paths run
        self._now_s, self._retry_s = 0.0, math.inf
        self._failed_tries = self._silences = 0

    @property
    def shuns_switch(self) -> bool:
        return self._paths is _Paths.RING

    @property
    def has_timed_ring(self) -> bool:
        return bool(self._ring_bps)

    def advise(self, lease: int, advice: PathAdvice) -> None:
        if lease != self._lease:
            self._forget_switch()
            self._failed_tries = self._silences = 0
        self._lease, self._advice = lease, advice
        self._decide()

    def advance(self, now_s: float) -> None:
        self._now_s = now_s
        if now_s >= self._retry_s:
            if self._paths is _Paths.SWITCH:
                self._ring_bps.clear()
            self._forget_switch()
            self._failed_tries += 1
            self._decide()

    def note_switch(self, rate_bps: float) -> None:
        """Takes the stream's latest estimate."""
        # When the ring has finished its share the switch runs faster, which says nothing of both.
        if self._paths is _Paths.SWITCH or rate_bps < self._expected_switch_bps:
            self._note_rate(rate_bps)

    def note_silence(self) -> None:
        """Once may be a restart. A switch that echoes a probe and falls silent again is flooded."""
        self._silences += 1
        if self._silences > 1:
            self._note_rate(0)

    def note_ring(self, link_bytes: int, elapsed_s: float) -> None:
        """Takes the time of a segment that the ring summed alone."""
        if elapsed_s > _DETOURS_IN_SAMPLE * self._detour_s > 0:
            self._ring_bps.append(8 * self._efficiency * link_bytes / elapsed_s)
            self._decide()

    def note_both(
        self, link_bytes: int, elapsed_s: float, switch_bytes: int, switch_s: float
    ) -> None:
        """Takes the time of a segment, within which the switch summed for `switch_s`."""
        if elapsed_s > _DETOURS_IN_SAMPLE * self._detour_s > 0:
            self._joint_bps.append(8 * self._efficiency * (link_bytes + switch_bytes) / elapsed_s)
        if switch_s > self._detour_s / 2:
            self._note_rate(8 * switch_bytes / switch_s)

    def _note_rate(self, switch_bps: float) -> None:
        self._switch_bps = switch_bps
        self._decide()
        if self._retry_s == math.inf:
            self._failed_tries = self._silences = 0

    @property
    def _detour_s(self) -> float:
        return detour_s(self._members, self._advice.round_trip_s)

    @property
    def _expected_switch_bps(self) -> float:
        return self._advice.switch_bps if self._switch_bps is None else self._switch_bps

    def _forget_switch(self) -> None:
        self._switch_bps, self._retry_s = None, math.inf
        self._joint_bps.clear()

    def _decide(self) -> None:
        self._paths, self.split = self._best_paths()
        if self._paths is (_Paths.BOTH if self._advice.ring_share else _Paths.SWITCH):
            self._retry_s = math.inf
        elif self._retry_s == math.inf:
            wait_s = max(_MIN_S_BETWEEN_TRIES, _DETOURS_BETWEEN_TRIES * self._detour_s)
            self._retry_s = self._now_s + wait_s * 2 ** min(self._failed_tries, _MAX_DOUBLINGS)

    def _best_paths(self) -> tuple[_Paths, PathSplit]:
        advice, switch_bps = self._advice, self._expected_switch_bps
        if not advice.ring_bps and advice.ring_share:
            return _Paths.BOTH, PathSplit(advice.ring_share, _FIXED_MIN_BYTES)
        if not advice.ring_bps or (self._switch_bps is None and not advice.ring_share):
            return _Paths.SWITCH, PathSplit()
        alone_bps = max(self._ring_bps, default=advice.ring_bps)
        joint_bps = max(self._joint_bps) if len(self._joint_bps) > 1 else alone_bps
        beside_bps = max(0, joint_bps - self._efficiency * switch_bps)
        total_bps = switch_bps + beside_bps
        # A lease that should fill the link gets the benefit of the doubt while it keeps up.
        fills_link = not advice.ring_share or beside_bps <= MIN_RING_SHARE * total_bps
        if fills_link and switch_bps >= _AS_QUICK * alone_bps:
            return _Paths.SWITCH, PathSplit()
        if total_bps <= alone_bps or beside_bps > _MAX_RING_SHARE * total_bps:
            return _Paths.RING, PathSplit()
        share = beside_bps / (beside_bps + _SWITCH_CAUTION * switch_bps)
        return _Paths.BOTH, PathSplit(
            share, self._detour_s * switch_bps / 8 / max(share, MIN_RING_SHARE)
        )
