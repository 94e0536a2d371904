"""Simulated time, and a network that drops, repeats, delays, reorders and corrupts."""

import heapq
import itertools
from dataclasses import dataclass


class Clock:
    def __init__(self):
        self.now_s = 0.0
        self._events = []
        self._order = itertools.count()

    def at(self, when_s, function, *arguments):
        heapq.heappush(
            self._events, (max(when_s, self.now_s), next(self._order), function, arguments)
        )

    def after(self, delay_s, function, *arguments):
        self.at(self.now_s + delay_s, function, *arguments)

    def tick(self):
        self.now_s, _, function, arguments = heapq.heappop(self._events)
        function(*arguments)


@dataclass(frozen=True)
class Weather:
    """The chance of each mishap, for each packet on each hop."""

    loss: float = 0
    repeat: float = 0
    long_delay: float = 0
    damage: float = 0
    jitter_s: float = 0


class Wires:
    def __init__(self, clock, weather, dice):
        self._clock, self._weather, self._dice = clock, weather, dice
        self.receivers = {}
        self.packets = 0

    def send(self, source, target, payload):
        weather, chance = self._weather, self._dice.random
        self.packets += 1
        for _ in range(1 + (chance() < weather.repeat)):
            if chance() < weather.loss or target not in self.receivers:
                continue
            delay_s = 1e-4 + chance() * (
                0.05 if chance() < weather.long_delay else weather.jitter_s
            )
            copy = self._damage(payload) if chance() < weather.damage else payload
            self._clock.after(delay_s, self.receivers[target], source, copy)

    def _damage(self, payload):
        place = self._dice.randrange(len(payload) or 1)
        if self._dice.random() < 0.2 or not payload:
            return payload[:place]
        flipped = payload[place] ^ 1 << self._dice.randrange(8)
        return payload[:place] + bytes([flipped]) + payload[place + 1 :]
