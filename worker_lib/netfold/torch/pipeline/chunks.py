"""Runs one chunk of a model for a micro-batch."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import checkpoint

from netfold.mapper.capture.attention import forget_masks
from netfold.mapper.capture.staging import Chunk
from netfold.torch.pipeline.exchange import WeightExchange

# Each has a layer's weight, its input and its output's gradient.
_Deferred = list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]


class ChunkModule(torch.nn.Module):
    """Runs a chunk's blocks in turn, on the stage's working weights.

    With `defers`, the backward pass leaves out the gradients of linear layers' weights, for
    `take_deferred` to compute. torch's own way to split that pass loses the gradient of a weight
    whose result leaves the chunk without meeting one of its inputs, as a position bias can.
    """

    def __init__(
        self,
        chunk: Chunk,
        state: Mapping[fx.Node, Any],
        exchange: WeightExchange,
        recomputed: Collection[str] = (),
        defers: bool = False,
    ) -> None:
        super().__init__()
        self.chunk, self._state, self._exchange = chunk, state, exchange
        self._recomputed, self._defers = recomputed, defers
        self._deferred: _Deferred = []

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        chunk = self.chunk
        values = {**self._state, **dict(zip(chunk.inputs, inputs, strict=True))}
        forget_masks()
        # Autograd may keep what an operator read, and refuses to go back once that has changed.
        values |= {buffer: values[buffer].clone() for buffer in chunk.updates}
        last_reader = {node: block for block in chunk.blocks for node in block.reads}
        kept = {*chunk.outputs, *chunk.updates.values()}
        linear = self._deferring_linear if self._defers else torch.nn.functional.linear
        for block in chunk.blocks:
            reads = [values[node] for node in block.reads]
            places = self._exchange.before_block(reads)
            if block.layer in self._recomputed:
                results = checkpoint(block.function, linear, *reads, use_reentrant=False)
            else:
                results = block.function(linear, *reads)
            self._exchange.after_block(places, results)
            values.update(zip(block.writes, results, strict=True))
            for node in block.reads:
                if last_reader[node] is block and node not in kept:
                    del values[node]
        for buffer, new in chunk.updates.items():
            self._state[buffer].copy_(values[new].detach())
        return tuple(values[node].contiguous() for node in chunk.outputs)  # Only those can be sent.

    def _deferring_linear(
        self, given: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
    ) -> Any:
        apply: Any = _LinearWithDeferredGradient.apply
        return apply(given, weight, bias, self._deferred)

    def take_deferred(self) -> Callable[[], None]:
        """Returns a function that finishes the backward pass that has just been made."""
        deferred = self._deferred.copy()
        self._deferred.clear()

        @torch.no_grad()
        def finish() -> None:
            while deferred:
                weight, given, gradient = deferred.pop(0)
                rows = (tensor.reshape(-1, tensor.shape[-1]) for tensor in (gradient, given))
                part = next(rows).T @ next(rows)
                weight.grad = part if weight.grad is None else weight.grad.add_(part)
                self._exchange.count_gradient(weight)

        return finish


class _LinearWithDeferredGradient(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, given: torch.Tensor, weight: torch.Tensor, bias: Any, deferred: _Deferred
    ) -> torch.Tensor:
        context.save_for_backward(given)
        context.weight, context.deferred = weight, deferred
        return torch.nn.functional.linear(given, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        context.deferred.append((context.weight, context.saved_tensors[0].detach(), gradient))
        wants_input, _, wants_bias, _ = context.needs_input_grad
        return (
            gradient @ context.weight if wants_input else None,
            None,
            gradient.reshape(-1, gradient.shape[-1]).sum(0) if wants_bias else None,
            None,
        )
