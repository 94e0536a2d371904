"""Estimates an operator's times from its counts of arithmetic and bytes."""

from dataclasses import dataclass

from netfold.mapper.capture.counting import OperatorCounts
from netfold.mapper.graph import Times


@dataclass(frozen=True, slots=True)
class Roofline:
    """Estimates an operator's time on a device that is not at hand.

    The time is that of the arithmetic or of the memory traffic, whichever is longer, plus the time
    to launch a kernel.
    """

    flops: float = 20e12
    memory_bytes_a_second: float = 1e12
    launch_s: float = 5e-6

    def __str__(self) -> str:
        memory = f"{self.memory_bytes_a_second / 1e9:g} GB/s"
        return f"estimated for {self.flops / 1e12:g} TFLOP/s and {memory}"

    def times(self, counts: OperatorCounts) -> Times:
        if counts.is_view:
            return Times()
        busy_s = max(counts.flops / self.flops, counts.moved_bytes / self.memory_bytes_a_second)
        # Backward takes a gradient for the input and one for the weights.
        backward_s = self.launch_s + 2 * busy_s if counts.has_backward else 0.0
        return Times(self.launch_s + busy_s, backward_s)


ESTIMATED_CPU = Roofline(100e9, 20e9, 2e-6)
