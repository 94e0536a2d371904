"""The places where a graph can be cut.

A down-set holds, with each unit, all that come before it. The stages of a pipeline are the
differences along a rising chain of down-sets.
"""

from collections.abc import Sequence

import numpy as np

from netfold.mapper.pipeline.partition.workload import Workload

_MAX_CELLS = 16_000_000  # down-sets times units, which bounds the memory


class DownSets:
    """From the empty one to the whole, with none before a subset of its own."""

    def __init__(self, workload: Workload, members: np.ndarray) -> None:
        self.workload = workload
        self.members = members  # [down-set, unit]
        padded = np.pad(members, ((0, 0), (0, -workload.size % 64)))
        self._words = np.packbits(padded, axis=1).view(np.uint64).T.copy()
        by_unit = np.ascontiguousarray(members.T)
        self._pins = np.array([len(units) for units in workload.tensors], dtype=np.int16)
        self._pins_inside = np.zeros((len(workload.tensors), len(members)), dtype=np.int16)
        self.crossing = np.zeros(len(members))  # the cost of the tensors that each one cuts
        for tensor, units in enumerate(workload.tensors):
            self._pins_inside[tensor] = inside = by_unit[list(units)].sum(axis=0)
            self.crossing += workload.tensor_costs[tensor] * ((inside > 0) & (inside < len(units)))

    def __len__(self) -> int:
        return len(self.members)

    def totals(self, by_operator: Sequence[np.ndarray]) -> np.ndarray:
        """[row, down-set]: the sum of each row over each down-set."""
        by_unit = np.array([self.workload.by_unit(row) for row in by_operator])
        return np.asarray(by_unit @ self.members.T)

    def supersets(self, lower: int) -> np.ndarray:
        holds_it = np.ones(len(self) - lower - 1, dtype=bool)
        for word in self._words:
            if bits := word[lower]:
                holds_it &= word[lower + 1 :] & bits == bits
        return lower + 1 + np.flatnonzero(holds_it)

    def touching(self, lower: int, uppers: np.ndarray) -> np.ndarray:
        """The cost of the tensors that enter or leave each stage, but not of those that pass by."""
        below = self._pins_inside[:, lower]
        cut = np.flatnonzero((below > 0) & (below < self._pins))
        inside = self._pins_inside[np.ix_(cut, uppers)]
        is_used, is_counted = inside > below[cut, None], inside < self._pins[cut, None]
        change = self.workload.tensor_costs[cut] @ (is_used.astype(float) - is_counted)
        return np.asarray(self.crossing[uppers] + change)


def all_down_sets(workload: Workload, limit: int) -> DownSets | None:
    """None if there are more than `limit`."""
    limit = min(limit, _MAX_CELLS // workload.size)
    order = workload.order
    needs = [sum(1 << before for before in order.pred[unit]) for unit in order]
    found = [(0, [unit for unit in order if not needs[unit]])]
    seen = {0}
    for mask, ready in found:
        for unit in ready:
            if (grown := mask | 1 << unit) in seen:
                continue
            if len(seen) == limit:
                return None
            seen.add(grown)
            freed = [after for after in order.succ[unit] if not needs[after] & ~grown]
            found.append((grown, [other for other in ready if other != unit] + freed))
    width = workload.size // 8 + 1
    packed = np.frombuffer(b"".join(mask.to_bytes(width, "little") for mask, _ in found), np.uint8)
    bits = np.unpackbits(packed.reshape(-1, width), axis=1, count=workload.size, bitorder="little")
    return DownSets(workload, bits.astype(bool))


def prefixes(workload: Workload, order: np.ndarray | None = None) -> DownSets:
    """Only the down-sets along one order of the units, by default that of their numbers."""
    position = np.arange(workload.size) if order is None else np.argsort(order)
    return DownSets(workload, np.arange(workload.size + 1)[:, None] > position)
