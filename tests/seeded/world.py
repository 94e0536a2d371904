"""One schedule: jobs, switches and a controller in one thread, with every choice from one seed.

To run many, or to replay one: python -m tests.seeded.world FIRST_SEED COUNT [tofino]
"""

import random
import sys
from collections import Counter
from functools import cache
from ipaddress import IPv4Address

from netfold.collective.protocol.session import DAMAGED, SILENT, SUM_LOST
from netfold.topology import topology_from_json, topology_to_json
from netfold_controller.network import HostConfig, Network, SwitchConfig
from netfold_controller.switches.program import Program
from tests.harness.frames import parse_udp_frame, udp_frame
from tests.seeded.controller import Controller
from tests.seeded.job import Job
from tests.seeded.switch import MAX_SLOTS, PROGRAM, TOFINO, ViolationError, compiled_switch
from tests.seeded.wires import Clock, Weather, Wires

_HANG_S = 120
_HOSTS = {f"h{n}": HostConfig(address=IPv4Address(f"10.0.0.{n}")) for n in range(1, 9)}
_BINARY_TREE = [(f"s{n}", f"s{n // 2}") for n in range(2, 8)]
SHAPES = {
    "star": [(host, "s1") for host in _HOSTS],
    "two levels": _BINARY_TREE[:2] + [(f"h{n}", f"s{2 + n % 2}") for n in range(1, 9)],
    "three levels": _BINARY_TREE + [(f"h{n}", f"s{4 + n % 4}") for n in range(1, 9)],
}


@cache
def _network(shape, slots, link_bps, grows_packets, pipes):
    """A chip's program sees the ports, which are dealt out over its pipes."""
    names = sorted({switch for _, switch in SHAPES[shape]})
    links = SHAPES[shape]
    if pipes > 1:
        links = [(a, f"{b}:{128 * (n % pipes) + 8 + n}") for n, (a, b) in enumerate(links)]
    topology = topology_from_json(
        {"hosts": [*_HOSTS], "switches": names, "links": [*map(list, links)]}
    )
    switches = {
        name: SwitchConfig(
            address=IPv4Address(f"10.1.0.{name[1]}"),
            udp_port=9,
            p4runtime="",
            slots=slots,
            grows_packets=grows_packets,
            bridges=pipes > 1,
        )
        for name in names
    }
    network = Network(switches=switches, hosts=_HOSTS, topology=topology_to_json(topology))
    return network.model_copy(update={"link_bps": link_bps})


class World:
    """A calm world has light loss and reallocation, and nothing that excuses a fallback."""

    def __init__(self, seed, program=None, shape=None, shipped=PROGRAM, hostile=False):
        """In a hostile one the caller forges packets or messages, which excuses any fallback."""
        self.shipped, self._hostile = shipped, hostile
        dice = self.dice = random.Random(seed)
        self.clock, self.calm = Clock(), dice.random() < 0.35 and not hostile
        self.weather = Weather(
            loss=dice.choice([0, 0.02] if self.calm else [0, 0.01, 0.05, 0.2]),
            repeat=dice.choice([0, 0.02, 0.2]),
            long_delay=dice.choice([0, 0.01, 0.05]),
            damage=0 if self.calm else dice.choice([0, 0, 0.005, 0.03]),
            jitter_s=dice.choice([0, 1e-4, 2e-3]),
        )
        self.wires = Wires(self.clock, self.weather, dice)
        shape = shape or dice.choice(["star", "star", *SHAPES])
        self.network = _network(
            shape,
            dice.choice([12, 30, MAX_SLOTS]),
            dice.choice([1e6, 1e6, 1e8]),
            dice.random() < 0.9,
            shipped.limits.pipes,
        )
        self.switches = {name: self._attach(name, program) for name in self.network.switches}
        self.lends = dice.random() < 0.4  # Its jobs then crowd into one region where they can.
        self.controller = Controller(self)
        addresses = [host.address for host in _HOSTS.values()]
        addresses = dice.sample(addresses, dice.choice([2, 3, 8, 8]))
        self.jobs = [
            Job(self, number, dice.choices(addresses, k=dice.choice([2, 3, 3, 4, 5, 8])))
            for number in range(1, 1 + dice.choice([2, 3] if self.lends else [1, 1, 2, 3]))
        ]
        self.mishaps = Counter()

    def _attach(self, name, program):
        switch = compiled_switch(name, program or _json_of(self.shipped), self.shipped)
        switch.restart()
        switch.up = True
        config, limits = self.network.switches[name], self.shipped.limits
        address = int(config.address), config.udp_port
        nodes = {int(e.address): n for n, e in (self.network.hosts | self.network.switches).items()}

        def port_towards(endpoint):
            return self.network.port_towards(name, nodes.get(endpoint[0]))

        def run_pass(port, frame, epoch):
            if not switch.up or epoch != switch.epoch:
                return
            for out, sent in switch.pipeline.inject(port, frame, self.clock.now_s):
                if limits.pipes > 1 and out % limits.ports_per_pipe == limits.recirculation_port:
                    self._recirculate(run_pass, out, sent, epoch)
                    continue
                target, answer = parse_udp_frame(sent)
                if out != port_towards(target):
                    raise ViolationError(f"a packet left {name} by the wrong port")
                self.wires.send(address, target, answer)

        def receive(source, payload):
            run_pass(port_towards(source), udp_frame(source, address, payload), switch.epoch)

        self.wires.receivers[address] = receive
        return switch

    def _recirculate(self, *next_pass):
        """Other packets and table writes come between two passes, and a full port drops some."""
        if self.dice.random() >= self.weather.loss:
            self.clock.after(self.dice.random() * 3e-4, *next_pass)

    def run(self):
        """Raises ViolationError. A mishap strikes after a random number of packets."""
        next_mishap = self.dice.randrange(300)
        while not all(job.finished for job in self.jobs):
            self.clock.tick()
            if self.clock.now_s > _HANG_S:
                raise ViolationError("a hang")
            if self.wires.packets >= next_mishap and self.mishaps.total() < 6:
                next_mishap = self.wires.packets + self.dice.randrange(400)
                self._strike()
        counts = Counter()
        for rank in (rank for job in self.jobs for rank in job.ranks):
            counts += rank.machine.totals() + rank.seen
            if rank.machine.host.seat:
                counts.update({f"a follower's {n}": c for n, c in rank.machine.totals().items()})
        faults = set().union(*(job.faults for job in self.jobs))
        if counts["failed_checks"] and not (self.weather.damage or self._hostile):
            raise ViolationError("the switch made a wrong sum, though no packet was damaged")
        if self.calm and (unexcused := faults & {SILENT, SUM_LOST, DAMAGED}):
            raise ViolationError(f"a fallback with no cause: {unexcused}")
        return counts + self.mishaps + Counter(faults & {SILENT, SUM_LOST, DAMAGED})

    def _strike(self):
        gentle = [self._reallocate, self._reallocate, self._pause_rank, self._reorder_ring]
        gentle.append(self._readvise)
        harsh = [self._kill_switch, self._kill_controller, self._lose_store, self._forget_slots]
        mishap = self.dice.choice(gentle if self.calm else gentle + harsh)
        self.mishaps[mishap.__name__[1:]] += 1
        mishap()

    def _reallocate(self):
        self.controller.reallocate()

    def _readvise(self):
        self.dice.choice(self.jobs).readvise()

    def _reorder_ring(self):
        job = self.dice.choice(self.jobs)
        members = range(len(job.config.layout.hosts))
        order = self.dice.sample(members, len(members))
        job.ranks[0].run(job.ranks[0].machine.paths.reorder_ring, order)

    def _pause_rank(self):
        """Long enough, at times, for its lease to be taken without its consent."""
        rank = self.dice.choice(self.dice.choice(self.jobs).ranks)
        rank.paused_until_s = self.clock.now_s + self.dice.choice([0.01, 0.4, 0.4, 7])
        self.clock.after(0.005, self.controller.reallocate)

    def _kill_switch(self):
        name = self.dice.choice(list(self.switches))
        self.switches[name].up = False
        self.switches[name].restart()
        self.controller.lose(name)
        self.clock.after(
            self.dice.choice([1e-3, 0.05, 1.5]), setattr, self.switches[name], "up", True
        )

    def _kill_controller(self, lose_store=False):
        """Often in the middle of a batch."""
        self.controller.reallocate()
        self.clock.after(crash_s := self.dice.random() * 3e-4, self.controller.crash, lose_store)
        self.clock.after(crash_s + self.dice.choice([1e-3, 0.05, 1.5]), self.controller.start)

    def _lose_store(self):
        self._kill_controller(lose_store=True)

    def _forget_slots(self):
        self.dice.choice(list(self.switches.values())).forget_slots()


@cache
def _json_of(shipped):
    return shipped.json_path.read_bytes()


def run_schedules(seeds, **options):
    totals, target = Counter(), " tofino" * (options.get("shipped") == TOFINO)
    for seed in seeds:
        try:
            totals += World(seed, **options).run()
        except Exception as error:
            error.add_note(f"replay it with: python -m tests.seeded.world {seed} 1{target}")
            raise
    return totals


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    totals = run_schedules(range(first, first + count), shipped=Program.shipped(*sys.argv[3:]))
    for what, total in sorted(totals.items()):
        print(f"{total:>14,}  {what}")
    print(f"{count:,} schedules, no wrong sum and no hang")
