"""A job of real state machines, with its tensors and its heartbeat."""

import mmap
from dataclasses import replace
from ipaddress import IPv4Address

import numpy as np

from netfold.collective.codec.numbers import NumberFormat
from netfold.collective.control.leases import LeaseDistributor
from netfold.collective.control.messages import Heartbeat, RankAddress
from netfold.collective.protocol.config import GroupConfig
from netfold.collective.protocol.host import memory_bytes
from netfold.collective.protocol.layout import Layout
from netfold.collective.wire import CELL_BYTES
from tests.harness.cases import SHARDED, Case
from tests.seeded.rank import Rank

_BEAT_S = 0.01


def _inputs(dice, ranks, lanes, max_length):
    draws = np.random.default_rng(dice.getrandbits(32))
    dtype = dice.choice(["float32"] * 8 + ["float16", "int32", "float64"])
    length = dice.choice([0, 1, dice.randrange(2 * lanes)] + [dice.randrange(max_length)] * 10)
    arrays = (100 * draws.standard_normal((ranks, length))).astype(dtype)
    if dtype == "float64":
        arrays = arrays.round() + 0.0  # so that any order of adding gives the expected sum
    if dice.random() < 0.3:
        arrays[:, dice.randrange(length + 1) :][:, : 5 * lanes] = 0
    if length and dtype in ("float32", "float16") and dice.random() < 0.15:
        arrays[dice.randrange(ranks), dice.randrange(length)] = dice.choice([np.nan, np.inf])
    return arrays


def _case(dice, collective, inputs, numbers):
    ranks, length = inputs.shape
    lengths = [dice.randint(0, length // ranks) for _ in range(ranks)]
    return Case(collective, inputs, numbers, dice.randrange(ranks), dice.choice([None, lengths]))


class Job:
    def __init__(self, world, number, hosts):
        dice = world.dice
        self.world, self.number, self.size = world, number, len(hosts)
        most_bytes = world.shipped.limits.max_cells * CELL_BYTES
        block_bytes = min(dice.choice([256, 256, 256, 512, 1536]), most_bytes)
        is_small = dice.random() < 0.2  # such a job makes blocking sums of small tensors
        max_exact_bytes = 2000 if is_small else dice.choice([0, 300, 2000])
        numbers = NumberFormat(block_bytes, dice.choice([32, 32, 16]), max_exact_bytes)
        sizes = {
            "segment_bytes": numbers.block_bytes * dice.choice([3, 50]),
            "chunk_bytes": numbers.block_bytes * dice.choice([1, 2, 50]),
        }
        layout = Layout.by_host(hosts) if dice.random() < 0.8 else Layout.flat(self.size)
        self.config = GroupConfig(layout, dice.getrandbits(64), 60, numbers, **sizes)
        max_length, count = (100, 12) if is_small else (24 * numbers.lanes, dice.randint(2, 5))
        mix = dice.choice([["all_reduce"], ["all_reduce"], ["all_reduce", *SHARDED], SHARDED[:2]])
        self.cases = [
            _case(
                dice, dice.choice(mix), _inputs(dice, self.size, numbers.lanes, max_length), numbers
            )
            for _ in range(count)
        ]
        self.is_on_a_device = dice.random() < 0.15
        self.slow_step_s = dice.choice([0, 0, 0, 0.9])
        self.depth = 1 if is_small else dice.choice([1, 2, 3])
        self.faults = set()
        memory = {
            leader: mmap.mmap(-1, memory_bytes(len(ranks)))
            for leader, ranks in zip(layout.leaders, layout.hosts, strict=True)
        }
        self.ranks = [
            Rank(self, rank, host, memory[layout.host_of(rank)[0]])
            for rank, host in enumerate(hosts)
        ]
        self._distributor = LeaseDistributor(self.ranks[0].machine.paths)
        addresses = (self.ranks[leader].address for leader in layout.leaders)
        members = tuple(RankAddress(IPv4Address(host), port) for host, port in addresses)
        self._beat = Heartbeat(
            job=f"job{number}", members=members, block_bytes=numbers.block_bytes, can_borrow=True
        )
        self._advice = self._draw_advice()

        start_s = dice.random() * (0.002 if world.lends else 0.05) * (number - 1)
        world.clock.at(start_s, self._heartbeat)
        for rank in self.ranks:
            world.clock.at(start_s + 0.03 + dice.random() * 0.005, rank.run, rank.start)

    @property
    def finished(self):
        return all(rank.done == len(self.cases) for rank in self.ranks)

    def _draw_advice(self):
        """Half of all jobs are told of rates that have nothing to do with their network's."""
        dice = self.world.dice
        if dice.random() < 0.5:
            return {"ring_alone_bps": 0, "ring_share": 0}
        return {
            "ring_share": 0.5,
            "switch_bps": dice.choice([1e5, 1e6, 3e6]),
            "ring_alone_bps": dice.choice([1e6, 5e6]),
            "round_trip_s": dice.choice([1e-6, 1e-4]),
        }

    def readvise(self):
        self._advice = self._draw_advice()

    def _heartbeat(self):
        leader, controller = self.ranks[0], self.world.controller
        if self.finished:
            controller.leave(self._beat.job)
            return
        if self.world.clock.now_s >= leader.paused_until_s:
            beat = replace(
                self._beat, holding=self._distributor.holding, spent=self._distributor.spent
            )
            reply = controller.heartbeat(beat.job, beat)
            if reply and reply.lease:
                reply = replace(reply, lease=replace(reply.lease, **self._advice))
            if reply:
                leader.run(self._distributor.apply_reply, reply)
            else:
                leader.run(self._distributor.apply_outage, "no controller")
        self.world.clock.after(_BEAT_S + self.world.clock.now_s / 20, self._heartbeat)
