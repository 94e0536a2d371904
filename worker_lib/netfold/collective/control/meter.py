"""Measures a group's training steps, for the controller's policies."""

import statistics
import threading
from collections import deque
from dataclasses import dataclass

from netfold.collective.codec.operand import Operand
from netfold.collective.control.messages import NO_GAIN_STEP_BYTES, Progress

_RECENT_STEPS = 15


@dataclass
class _Step:
    size_bytes: float = 0
    paired_bytes: float = 0
    allreduce_s: float = 0
    compute_s: float = 0
    overlap_s: float = 0
    tail_bytes: float = 0


class StepMeter:
    """Measures the bytes and the compute time of recent steps. It may be used from any thread.

    A step's bytes are those that a lease would speed up: its all-reduces, and each reduce-scatter
    and all-gather that run side by side, which together are one all-reduce. The time of any other
    collective does not depend on the lease, so it counts as compute.

    The time from one start to the next, while the earlier sum is pending, is overlapped compute.
    A sum that ends before another starts is the tail, which no compute hides.

    Until the caller marks a step, each collective that sums ends one.
    """

    def __init__(self, now_s: float) -> None:
        self._lock = threading.Lock()
        self._recent: deque[_Step] = deque(maxlen=_RECENT_STEPS)
        self._step = _Step()
        self.marked_steps = 0
        self._steps = self._pending = 0
        self._step_began_s = self._turn_began_s = self._used_s = now_s
        self._started_s = now_s
        self._gaps_s: deque[float] = deque()  # from each pending collective's start to the next
        self._has_worked = False

    def start(self, now_s: float) -> None:
        with self._lock:
            if self._pending:
                self._gaps_s.append(now_s - self._started_s)
            else:
                self._turn_began_s = now_s
            self._started_s = now_s
            self._pending += 1

    def finish(self, operand: Operand, now_s: float) -> None:
        share = 1 if operand.is_all_reduce else operand.paired_share
        paired_bytes = operand.paired_share * operand.size_bytes / 2
        size_bytes = operand.size_bytes if operand.is_all_reduce else paired_bytes
        with self._lock:
            step = self._step
            step.size_bytes += size_bytes
            if self._gaps_s:
                step.overlap_s += share * self._gaps_s.popleft()
            else:
                step.tail_bytes += size_bytes
            step.paired_bytes += paired_bytes
            step.allreduce_s += share * (now_s - self._turn_began_s)
            self._pending -= 1
            self._turn_began_s = self._used_s = now_s
            self._has_worked = True
            if operand.sums and not self.marked_steps:
                self._end_step(now_s)

    def mark_step(self, now_s: float, steps: int) -> None:
        """Says that the job has now done this many steps."""
        with self._lock:
            if self.marked_steps:
                self._end_step(now_s)
            else:  # nobody knows when the first step began
                self._recent.clear()
                self._step, self._step_began_s = _Step(), now_s
            self._steps = self.marked_steps = steps

    def _end_step(self, now_s: float) -> None:
        self._step.compute_s = max(0, now_s - self._step_began_s - self._step.allreduce_s)
        self._recent.append(self._step)
        self._steps += 1
        self._step, self._step_began_s = _Step(), now_s

    def report(self, now_s: float) -> Progress:
        with self._lock:
            recent = self._recent or [_Step()]
            size_bytes = sum(step.size_bytes for step in recent)
            allreduce_s = sum(step.allreduce_s for step in recent)
            least_bytes = NO_GAIN_STEP_BYTES if self._recent and self._has_worked else 0
            return Progress(
                steps=self._steps,
                into_step_s=max(0, now_s - self._step_began_s),
                idle_s=0 if self._pending else max(0, now_s - self._used_s),
                step_bytes=max(size_bytes / len(recent), least_bytes),
                # The median leaves out a step that saved a checkpoint.
                compute_s=statistics.median(step.compute_s for step in recent),
                rate_bps=8 * size_bytes / max(allreduce_s, 1e-9),
                paired_share=sum(step.paired_bytes for step in recent) / (size_bytes or 1),
                overlap_s=statistics.median(min(s.overlap_s, s.allreduce_s) for s in recent),
                tail_share=sum(s.tail_bytes for s in recent) / size_bytes if size_bytes else 1,
            )
