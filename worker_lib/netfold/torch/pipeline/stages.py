"""Gives chunks to torch's schedules, and carries their tensors to the neighbouring stages."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage

from netfold.mapper.capture.devices import synchronize
from netfold.torch.pipeline.chunks import ChunkModule
from netfold.torch.pipeline.exchange import WeightExchange


class Line(NamedTuple):
    """Two groups of one pipeline's ranks, in the order of their stages, for the two directions.

    gloo sends a tensor only when the receiver has said that it is ready. On one connection, that
    word would wait behind the receiver's own tensor, and the directions would take turns.
    """

    to_higher_ranks: dist.ProcessGroup
    to_lower_ranks: dist.ProcessGroup

    def directed(self, operations: list[dist.P2POp]) -> list[dist.P2POp]:
        def group_for(each: dist.P2POp) -> dist.ProcessGroup:
            rises = (each.peer > dist.get_rank()) == (each.op is dist.isend)
            return self.to_higher_ranks if rises else self.to_lower_ranks

        return [dist.P2POp(each.op, each.tensor, each.peer, group_for(each)) for each in operations]


class PassTimer:
    """Adds up the time of each kind of pass, less its waits for weights, while it is on."""

    def __init__(self, device: torch.device, exchange: WeightExchange) -> None:
        self._device, self._exchange = device, exchange
        self.totals_s: dict[str, float] | None = None

    @contextmanager
    def timing(self, kind: str) -> Iterator[None]:
        began_s = self._now_s()
        yield
        if self.totals_s is not None:
            self.totals_s[kind] = self.totals_s.get(kind, 0) + self._now_s() - began_s

    def _now_s(self) -> float:
        if self.totals_s is not None:
            synchronize(self._device)
        return time.perf_counter() - self._exchange.waited_s


class ChunkStage(PipelineStage):
    """Times a chunk's passes. It starts its own receives, since torch batches only one group's."""

    def __init__(
        self,
        module: ChunkModule,
        place: tuple[int, int],
        device: torch.device,
        line: Line,
        timer: PassTimer,
    ) -> None:
        """`place` is the chunk's index, and the number of chunks."""
        examples = module.chunk.input_examples, module.chunk.output_examples
        super().__init__(
            module, *place, device, *examples, group=line[0], dw_builder=module.take_deferred
        )
        self._line, self._timer = line, timer
        self._receiving: dict[tuple[str, int], list[Any]] = {}

    def get_fwd_send_ops(self, fwd_chunk_id: int) -> list[dist.P2POp]:
        return self._line.directed(super().get_fwd_send_ops(fwd_chunk_id))

    def get_bwd_send_ops(self, bwd_chunk_id: int) -> list[dist.P2POp]:
        return self._line.directed(super().get_bwd_send_ops(bwd_chunk_id))

    def get_fwd_recv_ops(self, fwd_chunk_id: int) -> list[dist.P2POp]:
        return self._receive("forward", fwd_chunk_id, super().get_fwd_recv_ops(fwd_chunk_id))

    def get_bwd_recv_ops(self, bwd_chunk_id: int) -> list[dist.P2POp]:
        return self._receive("backward", bwd_chunk_id, super().get_bwd_recv_ops(bwd_chunk_id))

    def forward_one_chunk(self, fwd_chunk_id: int, *args: Any, **kwargs: Any) -> Any:
        with self._making_pass("forward", fwd_chunk_id):
            return super().forward_one_chunk(fwd_chunk_id, *args, **kwargs)

    def backward_one_chunk(self, bwd_chunk_id: int, *args: Any, **kwargs: Any) -> None:
        with self._making_pass("backward", bwd_chunk_id):
            super().backward_one_chunk(bwd_chunk_id, *args, **kwargs)

    def backward_weight_one_chunk(self, *args: Any, **kwargs: Any) -> None:
        with self._timer.timing("backward"):
            super().backward_weight_one_chunk(*args, **kwargs)

    def _receive(self, kind: str, micro_batch: int, asked: list[dist.P2POp]) -> list[dist.P2POp]:
        self._receiving[kind, micro_batch] = [
            dist.irecv(each.tensor, each.peer, each.group) for each in self._line.directed(asked)
        ]
        return []

    @contextmanager
    def _making_pass(self, kind: str, micro_batch: int) -> Iterator[None]:
        for work in self._receiving.pop((kind, micro_batch), []):
            work.wait()
        with self._timer.timing(kind):
            yield
