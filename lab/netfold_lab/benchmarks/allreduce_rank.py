"""A rank that times netfold and gloo in turns, both through `dist.all_reduce`."""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist

import netfold
from netfold_lab.benchmarks import rank_timer
from netfold_lab.benchmarks.contenders import find_contender

_SETTLE_S = 2.5  # After two heartbeats, the controller knows the measured round-trip time.
_PIECE_BYTES = 2**20


class _GlooByHost:
    """Sums to each host's first rank, then among those ranks, and hands the result back.

    It works in pieces, so that the links stay busy while the hosts add and copy.
    """

    def __init__(self) -> None:
        ranks = dist.get_world_size()
        self._is_leader = os.environ["LOCAL_RANK"] == "0"
        leads = [False] * ranks
        dist.all_gather_object(leads, self._is_leader)
        leaders = [rank for rank in range(ranks) if leads[rank]]
        hosts = [[*range(first, end)] for first, end in pairwise([*leaders, ranks])]
        self._host, _ = dist.new_subgroups_by_enumeration(hosts, backend="gloo")
        self._leaders = dist.new_group(leaders, backend="gloo")

    def __call__(self, tensor: torch.Tensor) -> None:
        pieces = tensor.split(_PIECE_BYTES // tensor.itemsize)
        works = [dist.reduce(p, group=self._host, group_dst=0, async_op=True) for p in pieces]
        if self._is_leader:
            works = self._after(works, pieces, partial(dist.all_reduce, group=self._leaders))
        hand_back = partial(dist.broadcast, group=self._host, group_src=0)
        for work in self._after(works, pieces, hand_back):
            work.wait()

    @staticmethod
    def _after(works: list[Any], pieces: Sequence[torch.Tensor], call: Any) -> list[Any]:
        started = []
        for work, piece in zip(works, pieces, strict=True):
            work.wait()
            started.append(call(piece, async_op=True))
        return started


def _all_reduce(call: Callable[[torch.Tensor], object], array: rank_timer.Array) -> None:
    tensor = torch.from_numpy(array)
    call(tensor.view(torch.bfloat16) if array.dtype.kind == "u" else tensor)


def main(names: list[str], sizes: list[int], repeats: int, dtype: str, folder: Path) -> None:
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    calls: dict[str, Callable[[torch.Tensor], object]] = {}
    timers = {}
    for name in names:
        contender = find_contender(name, dtype)
        if contender.by_host:
            calls[name] = _GlooByHost()
        else:
            with patch.dict(os.environ, contender.settings | {"NETFOLD_JOB": name}):
                group = dist.new_group(backend=contender.library)
            calls[name] = partial(dist.all_reduce, group=group)
        timers[name] = rank_timer.AllReduceTimer(
            rank, ranks, contender.dtype, contender.zero_share, contender.tolerance(ranks)
        )

    timings = {f"{name} {size}": rank_timer.RankTimings() for size in sizes for name in names}
    for size in sizes:
        elements = size // getattr(torch, dtype).itemsize
        for repeat in range(1 + repeats):  # The first is a warm-up.
            for name in names:
                own, before = timings[f"{name} {size}"], asdict(netfold.stats())
                timers[name].run(elements, partial(_all_reduce, calls[name]), dist.barrier, own)
                if not repeat:
                    continue
                for counter, value in asdict(netfold.stats()).items():
                    own.stats[counter] = own.stats.get(counter, 0) + value - before[counter]
            if not repeat and any("@" in name for name in names):
                time.sleep(_SETTLE_S)
    rank_timer.save_timings(timings, folder, rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]), folder=Path(sys.argv[2]))
