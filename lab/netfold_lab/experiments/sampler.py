"""Watches a running experiment: who holds which slots, and what each link has sent."""

from contextlib import suppress

from netfold.errors import NetfoldError
from netfold_lab.cluster import Cluster
from netfold_lab.experiments.record import Holding, RunRecord
from netfold_lab.fabrics.emulated import Emulated

_MEMORY_EVERY_S, _LINKS_EVERY_S = 0.1, 0.25


class Sampler:
    def __init__(self, cluster: Cluster, record: RunRecord) -> None:
        self._cluster, self._record = cluster, record
        self._open: dict[tuple[int, str], int] = {}  # each live region's place in the record
        self._memory_due_s = self._links_due_s = 0.0

    def sample(self, now_s: float) -> None:
        now_s = round(now_s, 3)
        if now_s >= self._memory_due_s:
            self._memory_due_s = now_s + _MEMORY_EVERY_S
            self._sample_memory(now_s)
        if now_s >= self._links_due_s and isinstance(fabric := self._cluster.fabric, Emulated):
            self._links_due_s = now_s + _LINKS_EVERY_S
            for (a, b), sent in fabric.sent_bytes().items():
                self._record.link_bytes.setdefault(f"{a} → {b}", []).append((now_s, sent))

    def _sample_memory(self, now_s: float) -> None:
        holdings = self._record.holdings
        for index in self._open.values():
            holdings[index] = holdings[index]._replace(to_s=now_s)
        with suppress(NetfoldError):  # while the controller is down, leases stand
            status = self._cluster.status()
            up = {switch["name"] for switch in status["switches"] if switch["connected"]}
            live = {
                (held["id"], held["switch"]): held
                for held in status["leases"]
                if held["switch"] in up
            }
            self._open = {key: index for key, index in self._open.items() if key in live}
            for key in live.keys() - self._open.keys():
                self._open[key] = len(holdings)
                place = (live[key][name] for name in ("job", "switch", "base", "slots"))
                holdings.append(Holding._make([*place, now_s, now_s]))
