"""What the controller knows of a running group, and how a policy sees it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from netfold import timing
from netfold.collective.control.messages import NO_GAIN_STEP_BYTES, Progress, Registration
from netfold.timing import MIN_RING_SHARE, Profile
from netfold_controller.memory.policies import Demand
from netfold_controller.memory.trees import Tree

_MAX_WINDOW = 512  # in packets of the default length. A longer window only lengthens queues
ASSUMED_ROUND_TRIP_S = 250e-6
_IDLE_S = 5.0
_IDLE_STEPS = 4
_PACING_SLACK = 1.15  # a paced ring cannot otherwise make up for its pauses
# Below this share of the full rate, a lease saves less than it costs to run two paths.
_MIN_USEFUL_SHARE = 1 / 16
_MAX_STEP_FRACTION = 0.99  # no more of a step counts as done until the group says that it is
_STALL_S, _STALL_STEPS = 5.0, 4
# No clock or counter measures less than these, and the model's quotients would overflow.
_SMALLEST = {
    "step_bytes": NO_GAIN_STEP_BYTES,
    "rate_bps": 1e-3,
    "compute_s": 1e-9,
    "overlap_s": 1e-9,
    "tail_share": 1e-9,
    "round_trip_s": 1e-7,
}
_FURTHEST_DEADLINE_S = 1e10
_SPLIT_STEP = 0.03  # a change of share that is worth telling the group at once


def max_window(block_bytes: int) -> int:
    """Returns the longest window in packets. Shorter packets get more, for the same bytes."""
    return _MAX_WINDOW * max(1, timing.SLOT_BYTES // block_bytes)


class Owner(NamedTuple):
    """Whose token a group's heartbeats carry. A heartbeat's body has no say in it."""

    tenant: str = ""
    job_id: str = ""  # if `netfold submit` started the job


@dataclass
class GroupRecord:
    """Holds a group's registration and latest measurements, and derives its demand from them."""

    id: str
    registration: Registration
    tree: Tree
    arrived_at: float
    heard_at: float
    owner: Owner = field(default_factory=Owner)
    progress: Progress = field(default_factory=Progress)
    round_trip_s: float | None = None
    holding: int = 0
    slots: int = 0  # what the policy's last valid decision gave it
    borrows_from: str | None = None  # the group whose region that decision lent it instead
    reason: str = ""
    path: str | None = None  # the path of its latest sums: switch, ring or switch+ring
    _split: tuple[int, float, float] = (0, 0, 0)

    def record_progress(self, progress: Progress, now_at: float) -> None:
        tiny = (
            name for name, least in _SMALLEST.items() if 0 < (vars(progress)[name] or 0) < least
        )
        raised: dict[str, Any] = {name: _SMALLEST[name] for name in tiny}
        if raised:
            progress = replace(progress, **raised)
        paths = []
        if progress.switch_bytes > self.progress.switch_bytes:
            paths.append("switch")
        if progress.ring_bytes > self.progress.ring_bytes:
            paths.append("ring")
        self.path = "+".join(paths) or self.path
        self.progress, self.heard_at = progress, now_at
        self.round_trip_s = progress.round_trip_s or self.round_trip_s

    def refuse(self, reason: str) -> None:
        self.slots, self.borrows_from, self.reason = 0, None, reason

    @property
    def idle(self) -> bool:
        return self.progress.idle_s > max(_IDLE_S, _IDLE_STEPS * self.progress.compute_s)

    @property
    def profile(self) -> Profile:
        """Until it is measured, a group is taken to do nothing but communicate."""
        measured = self.progress.step_bytes > 0
        round_trip_s = self.round_trip_s or ASSUMED_ROUND_TRIP_S + 2 * self.tree.delay_s
        return Profile(
            ranks=len(self.registration.members),
            step_bytes=self.progress.step_bytes if measured else 2**20,
            compute_s=self.progress.compute_s if measured else 0,
            link_bps=self.tree.link_bps,
            # In a pair, only every other slot holds a block that is bound each way.
            round_trip_s=round_trip_s * (1 + self.progress.paired_share),
            switch_limit_bps=self.tree.switch_limit_bps,
            slot_bytes=self.registration.block_bytes // self.tree.span,
            overlap_s=self.progress.overlap_s,
            tail_share=self.progress.tail_share,
        )

    @property
    def max_window(self) -> int:
        return max_window(self.registration.block_bytes)

    @property
    def min_slots(self) -> int:
        return max(2 * self.tree.span, self.registration.needs.min_slots)

    @property
    def max_slots(self) -> int:
        needs = self.registration.needs
        most = max(2 * self.tree.span * self.max_window, needs.min_slots)
        return most if needs.max_slots is None else min(most, needs.max_slots)

    def usable(self, slots: int) -> int:
        """A borrower's lease is as large as its owner's, which may be more than it can use."""
        return min(slots, self.max_slots)

    def demand(self, now_at: float) -> Demand:
        needs = self.registration.needs
        steps = needs.total_steps if self.progress.step_bytes else None
        profile, max_slots = self.profile, self.max_slots
        return Demand(
            id=self.id,
            job=self.registration.job,
            switches=tuple(self.tree.children),
            profile=profile,
            slots=self.slots,
            min_slots=self.min_slots,
            max_slots=max_slots,
            weight=needs.weight,
            age_s=max(0, now_at - self.arrived_at),
            deadline_s=None if self.deadline_at is None else self.deadline_at - now_at,
            steps_left=None if steps is None else max(0, steps - self._steps_done(now_at)),
            tenant=self.owner.tenant,
            can_borrow=self.tree.shares_in_time and self.registration.can_borrow,
            can_lend=self.tree.shares_in_time,
            borrows_from=self.borrows_from,
            min_useful_slots=self._min_useful_slots(profile, max_slots),
        )

    @property
    def deadline_at(self) -> float | None:
        if (said_at := self.registration.needs.deadline_at) is None:
            return None
        return min(max(0, said_at), self.arrived_at + _FURTHEST_DEADLINE_S)

    def _min_useful_slots(self, profile: Profile, max_slots: int) -> int:
        if not (self.tree.crosses_links and self.progress.step_bytes):
            return 0
        return int(_MIN_USEFUL_SHARE * min(max_slots, timing.full_rate_slots(profile)))

    @property
    def has_no_use_for_slots(self) -> bool:
        """Is true once a group has measured a step in which slots would speed nothing up."""
        seen = self.progress
        return seen.step_bytes == NO_GAIN_STEP_BYTES and seen.ring_bytes > seen.switch_bytes

    @property
    def measured_step_s(self) -> float | None:
        seen = self.progress
        return seen.compute_s + 8 * seen.step_bytes / seen.rate_bps if seen.rate_bps else None

    def _into_step_s(self, now_at: float) -> float:
        return self.progress.into_step_s + max(0, now_at - self.heard_at)

    def stalled_s(self, now_at: float) -> float | None:
        """Returns the time since the last step, if that is far longer than its steps take."""
        step_s, into_step_s = self.measured_step_s, self._into_step_s(now_at)
        return (
            into_step_s if step_s and into_step_s > max(_STALL_S, _STALL_STEPS * step_s) else None
        )

    def _steps_done(self, now_at: float) -> float:
        """Counts part of the current step too. Whole steps would make a deadline flap."""
        seen = self.progress
        if not (step_s := self.measured_step_s):
            return seen.steps
        return seen.steps + min(_MAX_STEP_FRACTION, self._into_step_s(now_at) / step_s)

    def split(self, slots: int) -> tuple[float, float]:
        """Returns the ring's share of each collective, and the rate at which it may send."""
        profile = self.profile
        switch_bps, ring_bps = timing.path_rates_bps(profile, slots)
        share = ring_bps / (switch_bps + ring_bps)
        # A group with the longest window is limited by its hosts, so the ring would not help.
        if share < MIN_RING_SHARE or slots >= 2 * self.max_window * self.tree.span:
            share = ring_bps = 0
        last_slots, last_share, _ = self._split
        if slots != last_slots or not math.isclose(share, last_share, abs_tol=_SPLIT_STEP):
            sending_bps = ring_bps / timing.ring_efficiency(profile.ranks)
            self._split = slots, share, _PACING_SLACK * sending_bps
        return self._split[1:]
