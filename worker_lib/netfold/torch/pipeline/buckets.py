"""Weights of one type that are summed, and perhaps gathered, in one collective."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor


@dataclass(frozen=True, eq=False)
class Weight:
    """A trained tensor: the parameter that the optimizer updates, and the copy that passes use.

    The two share their memory, unless the parameter is sharded or has a wider type.
    """

    master: torch.nn.Parameter
    working: torch.Tensor


class Bucket:
    """Weights that each replica holds whole. Their gradients accumulate in one flat tensor."""

    def __init__(self, weights: Sequence[Weight], group: dist.ProcessGroup) -> None:
        self.weights, self._group = weights, group
        self._summing: dist.Work | None = None

    def start_refresh(self) -> None:
        """Begins to bring the working weights up to date with the optimizer's."""
        for weight in self.weights:
            weight.working.data = weight.master.data.to(weight.working.dtype)

    def wait_for_weights(self) -> None:
        pass

    def clear_gradients(self) -> None:
        sizes = [weight.working.numel() for weight in self.weights]
        self._flat = self.weights[0].working.new_zeros(sum(sizes))
        for weight, part in zip(self.weights, self._flat.split(sizes), strict=True):
            weight.master.grad, weight.working.grad = None, part.view_as(weight.working)

    def start_sum(self) -> None:
        if self._group.size() > 1:
            self._summing = dist.all_reduce(self._flat, group=self._group, async_op=True)

    def finish_sum(self) -> None:
        """Waits for the sum, and gives it to the optimizer's parameters."""
        if self._summing:
            self._summing.wait()
        self._summing = None
        del self._flat
        for weight in self.weights:
            assert weight.working.grad is not None
            summed, weight.working.grad = weight.working.grad, None
            weight.master.grad = summed.to(weight.master.dtype)


class ShardedBucket(Bucket):
    """Weights of which each replica updates a range of rows, as FSDP2 shards them.

    A collective's buffer has a row for each replica, which holds its padded shard of every weight.
    """

    def __init__(self, weights: Sequence[Weight], group: dist.ProcessGroup) -> None:
        super().__init__(weights, group)
        shapes = [weight.working.shape for weight in weights]
        self._sizes = [-(-shape[0] // group.size()) * math.prod(shape[1:]) for shape in shapes]
        self._gathering: tuple[dist.Work, torch.Tensor] | None = None
        self._is_current = False

    def start_refresh(self) -> None:
        if self._is_current or self._gathering:
            return
        own = self._new_buffer(1)
        for weight, part in zip(self.weights, own[0].split(self._sizes), strict=True):
            shard = _local(weight.master).flatten()
            part[: len(shard)] = shard
        everyones = self._new_buffer(self._group.size())
        work = dist.all_gather_single(everyones.view(-1), own[0], self._group, async_op=True)
        self._gathering = work, everyones

    def wait_for_weights(self) -> None:
        self.start_refresh()
        if not self._gathering:
            return
        (work, everyones), self._gathering, self._is_current = self._gathering, None, True
        work.wait()
        for weight, shards in zip(self.weights, everyones.split(self._sizes, 1), strict=True):
            working = weight.working
            working.untyped_storage().resize_(working.nbytes)
            # Through `data`, autograd sees no change to the tensor that it has saved.
            working.data.view(-1).copy_(shards.flatten()[: working.numel()])

    def release(self) -> None:
        """Frees the working weights' memory, though autograd may hold them and their views."""
        if self._gathering:
            self._gathering[0].wait()
        self._gathering, self._is_current = None, False
        for weight in self.weights:
            weight.working.untyped_storage().resize_(0)

    def clear_gradients(self) -> None:
        for weight in self.weights:
            weight.master.grad = torch.zeros_like(weight.master)

    def start_sum(self) -> None:
        self.finish_sum()
        everyones = self._new_buffer(self._group.size())
        for weight, shards in zip(self.weights, everyones.split(self._sizes, 1), strict=True):
            if (gradient := weight.working.grad) is not None:
                padding = 0, shards.numel() - gradient.numel()
                shards.copy_(torch.nn.functional.pad(gradient.flatten(), padding).view_as(shards))
            weight.working.grad = None
        self._flat = self._new_buffer(1)[0]
        self._summing = dist.reduce_scatter_single(
            self._flat, everyones.view(-1), group=self._group, async_op=True
        )

    def finish_sum(self) -> None:
        if not self._summing:
            return
        self._summing.wait()
        for weight, part in zip(self.weights, self._flat.split(self._sizes), strict=True):
            shard = _local(weight.master.grad)
            shard += part[: shard.numel()].view_as(shard)
        self._summing = None
        del self._flat

    def _new_buffer(self, rows: int) -> torch.Tensor:
        like = self.weights[0].working
        return torch.zeros(rows, sum(self._sizes), dtype=like.dtype, device=like.device)


def make_buckets(weights: Sequence[Weight], group: dist.ProcessGroup) -> list[Bucket]:
    """Returns one bucket for the weights of each type. A scalar cannot be sharded."""
    alike: dict[tuple[torch.dtype, bool], list[Weight]] = {}
    for weight in weights:
        alike.setdefault((weight.working.dtype, isinstance(weight.master, DTensor)), []).append(
            weight
        )
    return [(ShardedBucket if key[1] else Bucket)(same, group) for key, same in alike.items()]


def _local(tensor: torch.Tensor | None) -> torch.Tensor:
    assert isinstance(tensor, DTensor)
    with torch.no_grad():
        return tensor.to_local().detach()
