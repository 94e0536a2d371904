"""A discrete-event simulator of processes that compute, and of flows that share links."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

Process = Iterator["float | Flow"]
"""It yields a number of seconds to spend, or a flow to wait for."""


@dataclass(eq=False, slots=True)
class Flow:
    """One transfer or collective. It starts when each party has joined and its turn has come."""

    left_s: float  # if it has its links to itself
    shares: Mapping[int, float]  # of each link that others use too, at that speed
    absent: int  # parties that have not joined
    connection: object  # Flows on one connection go one at a time.
    start_s: float = 0
    end_s: float | None = None
    slowdown: float = 1
    waiting: list[Process] = field(default_factory=list)


class FlowSimulator:
    """Slows each flow by the most that any of its links is oversubscribed."""

    def __init__(self) -> None:
        self.now_s = 0.0
        self._timers: list[tuple[float, int, Process]] = []
        self._numbers = itertools.count()
        self._queues: defaultdict[object, list[Flow]] = defaultdict(list)
        self._active: list[Flow] = []
        self._loads: defaultdict[int, float] = defaultdict(float)

    def join(self, flow: Flow) -> None:
        flow.absent -= 1
        if not flow.absent:
            (queue := self._queues[flow.connection]).append(flow)
            if len(queue) == 1:
                self._start(flow)

    def run(self, processes: Iterable[Process]) -> None:
        for process in processes:
            self._resume(process)
        while self._timers or self._active:
            first, first_s = self._first_to_end()
            is_timer = bool(self._timers) and self._timers[0][0] <= self.now_s + first_s
            elapsed_s = self._timers[0][0] - self.now_s if is_timer else first_s
            self.now_s += elapsed_s
            for flow in self._active:
                flow.left_s -= elapsed_s / flow.slowdown
            if is_timer:
                self._resume(heapq.heappop(self._timers)[2])
            elif first:
                self._end(first)

    def _first_to_end(self) -> tuple[Flow | None, float]:
        first, first_s, load_of = None, float("inf"), self._loads.__getitem__
        for flow in self._active:
            flow.slowdown = max(1, *map(load_of, flow.shares)) if flow.shares else 1
            if (left_s := flow.left_s * flow.slowdown) < first_s:
                first, first_s = flow, left_s
        return first, max(0, first_s)

    def _resume(self, process: Process) -> None:
        for awaited in process:
            if not isinstance(awaited, Flow):
                heapq.heappush(self._timers, (self.now_s + awaited, next(self._numbers), process))
                return
            if awaited.end_s is None:
                awaited.waiting.append(process)
                return

    def _start(self, flow: Flow) -> None:
        flow.start_s = self.now_s
        self._active.append(flow)
        for link, share in flow.shares.items():
            self._loads[link] += share

    def _end(self, flow: Flow) -> None:
        flow.end_s = self.now_s
        self._active.remove(flow)
        for link, share in flow.shares.items():
            self._loads[link] -= share
        (queue := self._queues[flow.connection]).pop(0)
        if queue:
            self._start(queue[0])
        for process in flow.waiting:
            self._resume(process)
