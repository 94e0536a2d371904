"""Decides when a stage's buckets are gathered and summed, so that both overlap its passes.

Every replica runs the same operators in the same order, and so starts its collectives in the same
order without being told.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch

from netfold.torch.pipeline.buckets import Bucket, ShardedBucket


class WeightExchange:
    """Keeps all of a stage's weights through a step, and sums each bucket in the last pass.

    The `buckets` are in the order of the forward pass. The `shared` ones have weights that several
    blocks or stages read, so they are gathered first and summed last.
    """

    def __init__(self, buckets: Sequence[Bucket], shared: Sequence[Bucket]) -> None:
        self._buckets, self._shared = buckets, shared
        self._index = {w.working: n for n, bucket in enumerate(buckets) for w in bucket.weights}
        self._gradients = Counter[torch.Tensor]()
        self._summed = set[Bucket]()
        self._passes = 0  # that add to a gradient before it is summed
        self.waited_s = 0.0

    @contextmanager
    def with_current_weights(self) -> Iterator[None]:
        try:
            for bucket in (*self._shared, *self._refreshed_at_once()):
                bucket.start_refresh()
            for bucket in self._shared:
                bucket.wait_for_weights()
            yield
        finally:
            for bucket in (*self._shared, *self._buckets):
                if isinstance(bucket, ShardedBucket):
                    bucket.release()

    @contextmanager
    def summing_gradients(self, micro_batches: int) -> Iterator[None]:
        """The block runs the passes. After it, the parameters have their summed gradients."""
        self._passes, self._gradients, self._summed = micro_batches, Counter(), set()
        for bucket in (*self._shared, *self._buckets):
            bucket.clear_gradients()
        with ExitStack() as hooks:
            for working in self._index:
                hooks.enter_context(working.register_post_accumulate_grad_hook(self.count_gradient))
            yield
        with self._waiting():
            for bucket in (*self._buckets, *self._shared):
                if bucket not in self._summed:
                    bucket.start_sum()
            for bucket in (*self._buckets, *self._shared):
                bucket.finish_sum()

    def before_block(self, reads: Iterable[object]) -> list[int]:
        """Waits for the weights among a block's inputs, and returns the places of their buckets."""
        tensors = (value for value in reads if isinstance(value, torch.Tensor))
        places = sorted({self._index[tensor] for tensor in tensors if tensor in self._index})
        self._acquire(places, direction=1)
        return places

    def after_block(self, places: list[int], results: Iterable[object]) -> None:
        pass

    def count_gradient(self, working: torch.Tensor) -> None:
        self._gradients[working] += 1
        bucket = self._buckets[self._index[working]]
        if all(self._is_complete(weight.working) for weight in bucket.weights):
            self._sum(bucket)

    def _is_complete(self, working: torch.Tensor) -> bool:
        return self._gradients[working] == self._passes

    def _sum(self, bucket: Bucket) -> None:
        self._summed.add(bucket)
        bucket.start_sum()

    def _refreshed_at_once(self) -> Sequence[Bucket]:
        return self._buckets

    def _acquire(self, places: list[int], direction: int) -> None:
        with self._waiting():
            for place in places:
                self._buckets[place].wait_for_weights()

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        began_s = time.perf_counter()
        yield
        self.waited_s += time.perf_counter() - began_s


class FullyShardedExchange(WeightExchange):
    """Holds only the bucket in use and the next, and sums each one in every backward pass."""

    def __init__(self, buckets: Sequence[ShardedBucket], shared: Sequence[Bucket]) -> None:
        super().__init__(buckets, shared)
        self._sharded = buckets
        self._held: list[int] = []
        self._last_summed: Bucket | None = None

    def before_block(self, reads: Iterable[object]) -> list[int]:
        places = super().before_block(reads)
        if places:
            for place in set(self._held) - set(places):
                self._sharded[place].release()
            self._held = places
        return places

    def after_block(self, places: list[int], results: Iterable[object]) -> None:
        for result in results if places else ():
            if isinstance(result, torch.Tensor) and result.grad_fn:
                result.register_hook(lambda _: self._acquire(places, direction=-1))

    def _is_complete(self, working: torch.Tensor) -> bool:
        return self._gradients[working] > 0

    def _sum(self, bucket: Bucket) -> None:
        assert isinstance(bucket, ShardedBucket)
        for weight in bucket.weights:
            del self._gradients[weight.working]
        bucket.release()
        with self._waiting():
            if self._last_summed:  # Otherwise whole gradients would pile up behind a slow network.
                self._last_summed.finish_sum()
            super()._sum(bucket)
        self._last_summed, self._held = bucket, []

    def _refreshed_at_once(self) -> Sequence[Bucket]:
        return ()

    def _acquire(self, places: list[int], direction: int) -> None:
        if not places:
            return
        following = places[-1] + 1 if direction > 0 else places[0] - 1
        for place in (*places, following):
            if 0 <= place < len(self._buckets):
                self._buckets[place].start_refresh()
        super()._acquire(places, direction)
