"""Watches a running experiment: who holds which slots, and what links and processes use."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psutil

from netfold.errors import NetfoldError
from netfold_controller.supervisor.cluster import Cluster
from netfold_controller.supervisor.readiness import switches_down
from netfold_lab.experiments.record import LeaseSpan, ResourceSample, RunRecord
from netfold_lab.fabrics.emulated import EmulatedFabric

_LEASES_EVERY_S, _LINKS_EVERY_S, _USAGE_EVERY_S = 0.1, 0.25, 5.0


class RunMonitor:
    """Adds samples to a run's record, and skips those of a process that is down."""

    def __init__(self, cluster: Cluster, record: RunRecord) -> None:
        self._cluster, self._record = cluster, record
        self._trackers = {
            "leases": _SpanTracker(record.holdings),
            "loans": _SpanTracker(record.loans),
        }
        self._leases_due_s = self._links_due_s = self._usage_due_s = 0.0
        self._pids: dict[str, int] = {}

    def sample(self, now_s: float, rank0_pids: Mapping[str, int]) -> None:
        """Takes the samples that are due. `rank0_pids` has the rank 0 of each running job."""
        now_s = round(now_s, 3)
        if now_s >= self._usage_due_s:
            self._usage_due_s = now_s + _USAGE_EVERY_S
            self._sample_usage(now_s, {**self._cluster.pids, **rank0_pids})
        if now_s >= self._leases_due_s:
            self._leases_due_s = now_s + _LEASES_EVERY_S
            self._sample_leases(now_s)
        fabric = self._cluster.fabric
        if now_s >= self._links_due_s and isinstance(fabric, EmulatedFabric):
            self._links_due_s = now_s + _LINKS_EVERY_S
            for (a, b), sent in fabric.sent_bytes().items():
                self._record.link_bytes.setdefault(f"{a} → {b}", []).append((now_s, sent))

    def _sample_usage(self, now_s: float, pids: Mapping[str, int]) -> None:
        for name, pid in pids.items():
            if self._pids.get(name) != pid:  # A restarted process gets a new series.
                self._pids[name] = pid
                self._record.usage.pop(name, None)
            with suppress(psutil.Error):  # The process may have just exited.
                process = psutil.Process(pid)
                descriptors = process.num_fds()
                if size_bytes := process.memory_info().rss:
                    sample = ResourceSample(now_s, size_bytes, descriptors)
                    self._record.usage.setdefault(name, []).append(sample)

    def _sample_leases(self, now_s: float) -> None:
        for tracker in self._trackers.values():
            tracker.extend(now_s)
        with suppress(NetfoldError):  # Leases stay in force while the controller is down.
            status = self._cluster.status()
            down = switches_down(status)
            for key, tracker in self._trackers.items():
                tracker.update(
                    [lease for lease in status[key] if lease["switch"] not in down], now_s
                )


class _SpanTracker:
    """Adds to a list of spans as leases come and go."""

    def __init__(self, spans: list[LeaseSpan]) -> None:
        self._spans = spans
        self._open: dict[tuple[int, str], int] = {}  # It maps (lease, switch) to an index.

    def extend(self, now_s: float) -> None:
        for index in self._open.values():
            self._spans[index] = self._spans[index]._replace(to_s=now_s)

    def update(self, leases: list[dict[str, Any]], now_s: float) -> None:
        live = {(lease["id"], lease["switch"]): lease for lease in leases}
        self._open = {key: index for key, index in self._open.items() if key in live}
        for key in live.keys() - self._open.keys():
            self._open[key] = len(self._spans)
            region = (live[key][name] for name in ("job", "switch", "base", "slots"))
            self._spans.append(LeaseSpan._make([*region, now_s, now_s]))
