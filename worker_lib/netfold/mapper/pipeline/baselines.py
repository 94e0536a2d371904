"""The baselines that a plan is compared with. They cut between layers, in the model's order.

Even stages balance compute, and are blind to the network. For PipeDream (Narayanan et al., SOSP
2019) a stage also pays for summing its gradients, and a boundary costs its activations there
and back, overlapped with compute, on links of one rate.
"""

import math
from collections.abc import Callable

import numpy as np

from netfold.mapper.pipeline.partition.down_sets import DownSets

DATA_PARALLEL = "data parallel"
FSDP = "FSDP"
EVEN = "even stages"
PIPEDREAM = "PipeDream"


class ChainPartitioner:
    """Finds the best cuts of a chain into any number of stages, for one cost of a stage.

    It works from the last stage back, since that fixes how many micro-batches each one holds.
    """

    def __init__(
        self,
        chain: DownSets,
        times_s: np.ndarray,
        byte_time_s: float | None,
        memory_bytes: Callable[[int], np.ndarray],
        capacity_bytes: float,
        buffers: int = 0,
    ) -> None:
        """With no `byte_time_s`, it evens the stages out by minimising the sum of their squares.

        `memory_bytes(k)` gives each operator's memory in a stage that has k more after it. A
        stage also holds `buffers` copies of what crosses its boundaries.
        """
        self._chain, self._memory_bytes, self._capacity_bytes = chain, memory_bytes, capacity_bytes
        self._buffered_bytes = buffers * (chain.crossing + chain.crossing[:, None])
        self._combine: np.ufunc
        if byte_time_s is None:
            self._costs, self._combine = self._between(times_s) ** 2, np.add
        else:
            self._costs = np.maximum(self._between(times_s), byte_time_s * chain.crossing)
            self._combine = np.maximum
        self._costs[np.tril_indices(len(chain))] = math.inf
        self._best = [np.where(np.arange(len(chain)) == len(chain) - 1, 0.0, math.inf)]
        self._ends: list[np.ndarray] = []

    def cut(self, stages: int) -> np.ndarray | None:
        """Returns the stage of each operator, or None if no cut fits."""
        while len(self._ends) < stages:
            costs = self._combine(self._costs, self._best[-1])
            if self._capacity_bytes < math.inf:
                needed = self._between(self._memory_bytes(len(self._ends))) + self._buffered_bytes
                costs[needed > self._capacity_bytes] = math.inf
            self._ends.append(costs.argmin(axis=1))
            self._best.append(costs.min(axis=1))
        if self._best[stages][0] == math.inf:
            return None
        starts = [0]
        for ends in self._ends[stages - 1 : 0 : -1]:
            starts.append(ends[starts[-1]])
        return np.searchsorted(starts, self._chain.unit_graph.unit_of, side="right") - 1

    def _between(self, by_operator: np.ndarray) -> np.ndarray:
        """Sums the values between every two cuts. The axes are [first cut, last cut]."""
        totals = np.cumsum([0, *self._chain.unit_graph.by_unit(by_operator)])
        return np.asarray(totals - totals[:, None])
