"""The controller's clock, which notices when the date is set and when the process has stalled."""

import time
from collections.abc import Callable

_MIN_STEP_S = 0.5
_MIN_STALL_S = 2.0


class Clock:
    """Gives the system's time, in seconds since the epoch.

    Deadlines follow the date, and durations must not. So when the date is set, each function in
    `on_step` is told how far it has moved, before any caller sees the new time.
    """

    def __init__(self) -> None:
        self.on_step: list[Callable[[float], None]] = []
        self._ticked_s = time.monotonic()
        self._offset_s = time.time() - self._ticked_s

    def __call__(self) -> float:
        step_s = time.time() - time.monotonic() - self._offset_s
        if abs(step_s) >= _MIN_STEP_S:
            self._offset_s += step_s
            for shift in self.on_step:
                shift(step_s)
        return time.monotonic() + self._offset_s

    def tick(self) -> float:
        """Returns how long the process has stalled since the last call, or 0.

        The caller must tick at least once a second.
        """
        before_s, self._ticked_s = self._ticked_s, time.monotonic()
        return gap_s if (gap_s := self._ticked_s - before_s) >= _MIN_STALL_S else 0
