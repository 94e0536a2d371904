"""The dimensions of a job, and the memory that they cost for each byte of weights."""

from dataclasses import dataclass
from typing import Literal

from netfold.mapper.pipeline.schedules import PassOrder, Schedule, pass_order, splits_backward

Sharding = Literal["none", "optimizer", "full"]
"""What a stage's replicas divide among them.

With `optimizer`, each updates a shard of the weights, and gathers all of them once a step. With
`full`, it gathers each layer for each pass and frees it again, as plain FSDP does.
"""


@dataclass(frozen=True, slots=True)
class JobShape:
    """Each of `replicas` pipelines has `stages` devices, and runs `micro_batches` in a step."""

    stages: int
    replicas: int
    micro_batches: int
    schedule: Schedule = "1f1b"
    optimizer_states: int = 2  # tensors of the size of the weights; Adam keeps two
    chunks: int = 1  # of the model, on each stage
    sharding: Sharding = "none"
    recompute: float = 0  # the share of the layers
    master_weights: bool = False  # whether the optimizer has float32 copies of half-precision ones

    @property
    def order(self) -> PassOrder:
        return pass_order(self.schedule, self.stages, self.chunks, self.micro_batches)

    @property
    def splits_backward(self) -> bool:
        return splits_backward(self.schedule)

    @property
    def sends_ahead(self) -> bool:
        """Whether a stage never waits for a send. torch then keeps all that it sends in a step."""
        return self.schedule not in ("1f1b", "gpipe")

    @property
    def buffers(self) -> int:
        """Counts the copies that a stage keeps of a tensor that crosses one of its boundaries."""
        return self.micro_batches * (1 + self.sends_ahead)

    def in_flight(self, stage: int) -> float:
        """Returns the most micro-batches that a stage holds at once, on average over its chunks."""
        if self.schedule == "gpipe":
            return self.micro_batches
        if self.schedule == "1f1b":
            return min(self.micro_batches, self.stages - stage)
        return max(map(sum, self.order.held_at_peaks[stage])) / self.chunks

    @property
    def copies_of_weights(self) -> float:
        """Counts the weights that the passes use, their gradients, and all of the optimizer's."""
        own = (2 + self.optimizer_states) * (2 if self.master_weights else 1)
        if self.sharding == "none":
            return own + 2 * self.master_weights
        return own / self.replicas + (2 if self.sharding == "optimizer" else 0)
