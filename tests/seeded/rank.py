"""A real state machine, with the simulated network in place of its sockets and its thread."""

import ctypes
import math
from collections import Counter, defaultdict
from socket import inet_aton

from netfold.collective.codec.calls import Calls
from netfold.collective.native import library
from netfold.collective.protocol.rank import Collective, RankStateMachine
from netfold.collective.protocol.ring import RingState
from netfold.collective.protocol.stream import StreamState
from tests.harness.streams import due_packets
from tests.seeded.device import Device
from tests.seeded.switch import ViolationError


class _Span(ctypes.Structure):
    """The kernel's `struct iovec`."""

    _fields_ = (("start", ctypes.c_void_p), ("size", ctypes.c_size_t))


class Rank:
    def __init__(self, job, number, host, memory):
        self._job, self._world, self.number = job, job.world, number
        self.machine = RankStateMachine(number, job.config, memory)
        self.address = int(host), 1000 * job.number + number
        self.paused_until_s = 0.0
        self.done = self._started = 0
        self.seen = Counter()  # what a run of schedules should have met
        self._is_ahead = False  # as a caller is while it waits for one round trip
        self._calls = Calls(job.config.numbers, job.config.layout.hosts, number)
        self._devices = {}
        self._wake_s = math.inf
        self._arrivals_s = {}
        self._ring_bytes = defaultdict(bytearray)  # that have come and are unread, by sender
        self._world.wires.receivers[self.address] = self._receive

    def run(self, function, *arguments):
        """A paused rank does everything later, in the same order."""
        clock = self._world.clock
        if clock.now_s < self.paused_until_s:
            clock.at(self.paused_until_s, self.run, function, *arguments)
            return
        self._is_ahead &= function == self._take_packet
        function(*arguments)
        self._turn()

    def _receive(self, source, packet):
        self.run(self._take_packet, packet)

    def _take_packet(self, packet):
        if stream := self.machine.stream:
            runs = stream.status.runs
            stream.receive(packet, self._world.clock.now_s)
            self.seen["chained"] += stream.status.runs - runs

    def _turn(self):
        machine, now_s = self.machine, self._world.clock.now_s
        if self._is_ahead:
            self._move_packets()
            if machine.stream.state == StreamState.RUNNING:
                self._wake_at(machine.stream.status.timer_s)
                return
            self._is_ahead = False
            self.seen["shortcuts"] += machine.catch_up()
        machine.advance(now_s)
        while self._move_packets() | self._move_ring() | self._do_tasks():
            machine.advance(now_s)
        self.seen["landed"] += sum(device.take_landed() for device in self._devices.values())
        stream = machine.stream
        if machine.failure:
            raise ViolationError(f"rank {self.number} raised: {machine.failure}")
        if machine.paths.session:
            self.seen["borrowed"] |= machine.paths.session.stream.offer.borrowed
            self.seen["both paths"] |= machine.ring.status.state == RingState.SUMMING
            self._job.faults.update(machine.paths.session.faults)
        self._job.faults.update(machine.paths.path_log.warnings)
        while machine.mailbox.outgoing:
            peer, message = machine.mailbox.outgoing.popleft()
            self._over_tcp("control", peer, self._job.ranks[peer].deliver, message)
        self._ring_doorbells()
        sending = stream and stream.state in (StreamState.PROBING, StreamState.RUNNING)
        self._wake_at(min(machine.timer_s, stream.status.timer_s if sending else math.inf))

    def _wake_at(self, due_s):
        clock = self._world.clock
        wake_s = max(clock.now_s + 1e-6, due_s)
        if wake_s < self._wake_s or self._wake_s <= clock.now_s:
            self._wake_s = wake_s
            clock.at(wake_s, self._wake, wake_s)

    def _wake(self, due_s):
        if due_s == self._wake_s:
            self.run(lambda: None)

    # Each of these three returns whether the machine may have news.

    def _move_packets(self):
        if not (stream := self.machine.stream):
            return False
        state = stream.state
        for packet in due_packets(stream, self._world.clock.now_s):
            switch = int.from_bytes(inet_aton(stream.offer.host)), stream.offer.port
            self._world.wires.send(self.address, switch, packet)
        return stream.state != state

    def _move_ring(self):
        ring = self.machine.ring
        if not (place := ring.active):
            return False
        before, spans = bytes(ring.status), (_Span * 2)()
        library.ring_advance(ring.handle)
        if size := library.ring_outgoing(ring.handle, spans):
            size = self._world.dice.choice([size, size, size, self._world.dice.randint(1, size)])
            data = b"".join(ctypes.string_at(span.start, span.size) for span in spans)[:size]
            self._over_tcp("ring", place.next, self._job.ranks[place.next].deliver_bytes, data)
            library.ring_sent(ring.handle, size)
            self.seen["reordered"] += place.leaders != sorted(place.leaders)
        unread = self._ring_bytes[place.previous]
        if size := min(library.ring_incoming(ring.handle, spans), len(unread)):
            ctypes.memmove(spans[0].start, bytes(unread[:size]), size)
            del unread[:size]
            library.ring_received(ring.handle, size)
        return bytes(ring.status) != before

    def _do_tasks(self):
        return library.host_work(self.machine.working_host.handle)

    def _ring_doorbells(self):
        status = self.machine.host.status
        for seat, rank in enumerate(self._job.config.layout.host_of(self.number)):
            if status.to_wake >> seat & 1:
                delay_s = self._world.dice.choice([1e-5, 1e-5, 1e-4, 3e-3])
                self._world.clock.after(delay_s, self._job.ranks[rank].run, lambda: None)
        status.to_wake = 0

    def _over_tcp(self, connection, peer, deliver, content):
        """It is late at times, but in order."""
        clock, delay_s = self._world.clock, self._world.dice.choice([1e-4, 1e-4, 1e-3, 5e-3])
        arrival_s = max(clock.now_s + delay_s, self._arrivals_s.get((connection, peer), 0))
        self._arrivals_s[connection, peer] = arrival_s
        clock.at(arrival_s, deliver, self.number, content)

    def deliver_bytes(self, sender, data):
        """What arrives at one moment is read in one turn, as it is from a socket."""
        self._ring_bytes[sender] += data
        self._wake_at(self._world.clock.now_s)

    def deliver(self, sender, message):
        self.machine.mailbox.deliver(sender, message)
        self.run(lambda: None)

    def start(self):
        """Keeps as many collectives under way as its job likes, as DDP does with its buckets."""
        was_idle = not self.machine.busy
        while self._started < min(self.done + self._job.depth, len(self._job.cases)):
            self._started += 1
            self._submit(self._started - 1)
        if was_idle and not self._job.is_on_a_device and self._world.dice.random() < 0.8:
            self._is_ahead = self.machine.run_ahead(self._world.clock.now_s)

    def _submit(self, index):
        case = self._job.cases[index]
        arrays = case.arrays(self.number)
        make = getattr(self._calls, case.collective)
        operand = make(*arrays, case.inputs.dtype.name, **case.options)
        if self._job.is_on_a_device:
            self._devices[index] = Device(self, operand, self._world)
        before = self.machine.totals()["switch_bytes"]

        def on_done(error):
            device = self._devices.pop(index, None)
            is_right = case.is_right(self.number, arrays[0])
            if error or not is_right or (device and not device.took_only_results):
                raise ViolationError(
                    f"{case.collective} {index} on rank {self.number}: {error or 'a wrong sum'}"
                )
            if self.machine.totals()["switch_bytes"] > before and operand.tensor.shards:
                self.seen[f"{case.collective} on a switch"] += 1
            for each in arrays:  # the caller owns them again
                for array in each if isinstance(each, list) else [each]:
                    array[:] = 7
            self.done += 1
            if self.done < len(self._job.cases):
                pause_s = self._world.dice.choice([0, 0, 1e-3, 0.02, self._job.slow_step_s])
                self._world.clock.after(pause_s, self.run, self.start)

        self.machine.submit(Collective(operand, on_done))
