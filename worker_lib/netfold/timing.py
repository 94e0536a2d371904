"""The completion-time model, shared by the workers, the policies, the simulator and the mapper.

With S slots of P bytes and a round trip R, the switch carries s = min(L, S·P / 2R) of a link of
rate L. The ring carries the rest of the tensor on what is left of the link, at n / 2(n-1) of its
rate. So every slot helps, the gain is nil at two hosts, and it never reaches 2.

A group may overlap its all-reduces with compute, as DDP does with the backward pass, and it may
borrow another group's region while that is idle. Only `delayed_allreduce_time_s` counts latency.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

SLOT_BYTES = 1280  # on the software switches
_HEADER_BYTES = 82  # of a block's frame: Ethernet, IP, UDP and ours
# The share of a link that is tensor, after the headers of a 1,500-byte frame.
LINK_EFFICIENCY = 0.94
PIECE_BYTES = 8 * 2**20  # A borrower that is turned away sums this on the ring, and asks again.
# Near the link's rate, the ring would only lengthen the queue that the switch's packets meet.
MIN_RING_SHARE = 0.2


@dataclass(frozen=True, slots=True)
class Profile:
    """What a group does in a training step, and the network that it does it on."""

    ranks: int  # that use the network: those that share a host count as one
    step_bytes: float
    compute_s: float  # of a step, while no all-reduce is under way
    link_bps: float  # of the slowest link on the group's paths
    round_trip_s: float  # to the switch and back, without queueing
    switch_limit_bps: float = math.inf  # for each host, where the switch is slower than the links
    slot_bytes: int = SLOT_BYTES
    overlap_s: float = 0  # compute that runs during an all-reduce; it is not part of compute_s
    tail_share: float = 1  # of the bytes, which can start only when that compute has ended


def ring_efficiency(ranks: int) -> float:
    """Tensor bytes that a ring sums for each byte that a rank sends."""
    return ranks / (2 * (ranks - 1)) if ranks > 1 else 1.0


def _switch_efficiency(profile: Profile) -> float:
    """A switch with short slots needs short packets, which are more header than the ring's."""
    if profile.slot_bytes >= SLOT_BYTES:
        return LINK_EFFICIENCY
    return profile.slot_bytes / (profile.slot_bytes + _HEADER_BYTES)


def _best_switch_bps(profile: Profile) -> float:
    return min(profile.link_bps * _switch_efficiency(profile), profile.switch_limit_bps)


def _bps_a_slot(profile: Profile) -> float:
    return 8 * profile.slot_bytes / (2 * profile.round_trip_s)


def _gain_bps_a_slot(profile: Profile) -> float:
    """What a slot sums, less what the ring would have summed on that part of the link."""
    displaced = ring_efficiency(profile.ranks) * LINK_EFFICIENCY / _switch_efficiency(profile)
    return _bps_a_slot(profile) * (1 - displaced)


def path_rates_bps(profile: Profile, slots: float) -> tuple[float, float]:
    """The rates at which the switch and the ring sum the tensor, side by side."""
    switch_bps = min(_best_switch_bps(profile), slots * _bps_a_slot(profile))
    spare_bps = max(0, profile.link_bps - switch_bps / _switch_efficiency(profile))
    return switch_bps, spare_bps * LINK_EFFICIENCY * ring_efficiency(profile.ranks)


def allreduce_time_s(profile: Profile, slots: float, availability: float = 1) -> float:
    """Returns the time to sum one step's bytes. With no slots, this is the time on the ring.

    For a borrower, `availability` is the share of its bytes that find the region free. The rest
    take the ring.
    """
    if profile.ranks < 2:
        return 0.0
    time_s = 8 * profile.step_bytes / sum(path_rates_bps(profile, slots))
    if availability == 1:
        return time_s
    return availability * time_s + (1 - availability) * allreduce_time_s(profile, 0)


def detour_s(ranks: int, hop_s: float) -> float:
    """What a halt, a vote and a segment take on top of the bytes: three laps of the ring."""
    return 3 * ranks * hop_s


def delayed_allreduce_time_s(
    profile: Profile, slots: float, availability: float, hop_s: float
) -> float:
    """Is `allreduce_time_s` where a packet takes `hop_s` from one host to another.

    Each piece on the ring costs one and a half laps, to vote and to fill the ring. A run through
    the switch costs three hops, and the two paths together a detour for the first piece. A group
    takes the ring alone if that is quicker.
    """
    if not hop_s or profile.ranks < 2:
        return allreduce_time_s(profile, slots, availability)
    pieces, piece_s = profile.step_bytes / PIECE_BYTES, 1.5 * (profile.ranks - 1) * hop_s
    ring_s = allreduce_time_s(profile, 0) + math.ceil(pieces) * piece_s
    switch_bps, ring_bps = path_rates_bps(profile, slots)
    if (ring_share := ring_bps / (switch_bps + ring_bps)) < MIN_RING_SHARE:
        leased_s = 8 * profile.step_bytes / switch_bps + 3 * hop_s
    else:
        later_pieces_s = (math.ceil(ring_share * pieces) - 1) * piece_s
        leased_s = (
            allreduce_time_s(profile, slots) + detour_s(profile.ranks, hop_s) + later_pieces_s
        )
    return availability * min(leased_s, ring_s) + (1 - availability) * (ring_s + 3 * hop_s)


def step_time_s(profile: Profile, slots: float, availability: float = 1) -> float:
    """Returns the time of a step, in which overlapped compute can hide all but the tail."""
    return step_time_with_s(profile, allreduce_time_s(profile, slots, availability))


def step_time_with_s(profile: Profile, allreduce_s: float) -> float:
    """Returns the time of a step whose all-reduces take `allreduce_s` in all."""
    overlapped_s = profile.overlap_s + profile.tail_share * allreduce_s
    return profile.compute_s + max(allreduce_s, overlapped_s)


def busy_and_idle_s(profile: Profile, slots: float) -> tuple[float, float]:
    """Returns how long a group uses a region of `slots` in each step, and how long it does not."""
    busy_s = allreduce_time_s(profile, slots)
    return busy_s, max(0, step_time_with_s(profile, busy_s) - busy_s)


def contention(profile: Profile, slots: float) -> float:
    """Returns the ratio of busy to idle time, by which a borrower gets in the way of the others."""
    busy_s, idle_s = busy_and_idle_s(profile, slots)
    return busy_s / idle_s if idle_s else math.inf


def availability(
    profile: Profile, slots: float, owner: Profile, others: Iterable[Profile] = ()
) -> float:
    """Returns the share of a borrower's bytes that it sums in the owner's region of `slots`.

    The borrower asks at a random moment. The owner must be in its pause, and a piece is summed only
    as far as the rest of that pause allows. None of the `others` who borrow may hold the region.
    They form a loss system with one server, which is free with probability 1 / (1 + Σ busy/idle).
    """
    busy_s, pause_s = busy_and_idle_s(owner, slots)
    if not pause_s:
        return 0.0
    piece_s = 8 * min(profile.step_bytes, PIECE_BYTES) / sum(path_rates_bps(profile, slots))
    done = 1 - piece_s / (2 * pause_s) if piece_s <= pause_s else pause_s / (2 * piece_s)
    crowding = 1 + sum(contention(other, slots) for other in others)
    return pause_s / (busy_s + pause_s) * done / crowding


def full_rate_slots(profile: Profile) -> int:
    """The number of slots past which more do not help."""
    return math.ceil(_best_switch_bps(profile) / _bps_a_slot(profile))


def slots_for_step_time(profile: Profile, step_s: float) -> int | None:
    """The fewest slots with which a step takes at most `step_s`, or None if none are enough."""
    if step_time_s(profile, 0) <= step_s:
        return 0
    most = full_rate_slots(profile)
    if step_time_s(profile, most) > step_s:
        return None
    allowed_s = step_s - profile.compute_s
    if profile.tail_share:
        allowed_s = min(allowed_s, (allowed_s - profile.overlap_s) / profile.tail_share)
    if allowed_s <= 0:  # The tail is so short that rounding has lost it.
        return most
    needed_bps = 8 * profile.step_bytes / allowed_s
    _, ring_bps = path_rates_bps(profile, 0)
    return min(most, math.ceil((needed_bps - ring_bps) / _gain_bps_a_slot(profile)))
