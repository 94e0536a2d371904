"""Metrics for Prometheus, read from the controller's own state at each scrape."""

from collections.abc import Iterable, Iterator, Sequence

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from netfold_controller.api.auth import ControllerDep, OperatorOrMonitor
from netfold_controller.controller import Controller
from netfold_controller.memory.traffic import JobIdentity, groups_by_job, traffic_of

router = APIRouter(tags=["dashboard"])

_USAGE = {
    "worker_s": ("worker_seconds", "Workers times the seconds that they ran."),
    "gpu_s": ("gpu_seconds", "GPUs times the seconds that they were held."),
    "slot_s": ("slot_seconds", "Slots times the seconds that they were held."),
    "switch_bytes": ("switch_bytes", "Tensor bytes that switches summed."),
    "ring_bytes": ("ring_bytes", "Tensor bytes that rings summed."),
}


@router.get("/metrics")
async def metrics(_: OperatorOrMonitor, controller: ControllerDep) -> Response:
    return Response(generate_latest(_Metrics(controller)), media_type=CONTENT_TYPE_LATEST)


def _family(
    name: str, meaning: str, labels: Sequence[str], rows: Iterable[tuple[Sequence[str], float]]
) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"netfold_{name}", meaning, labels=labels)
    for values, amount in rows:
        family.add_metric(values, amount)
    return family


class _Metrics(Collector):
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def collect(self) -> Iterator[Metric]:
        controller = self._controller
        moves, problems = controller.manager.reallocations, len(controller.problems)
        yield _family("problems", "Parts of the controller that are failing.", [], [([], problems)])
        yield _family("reallocations_total", "Leases that replaced another.", [], [([], moves)])
        yield from self._switch_metrics()
        yield from self._job_metrics()
        usage = controller.scheduler.usage(None)
        for measure, (name, meaning) in _USAGE.items():
            rows = (([tenant], amount) for (tenant, m), amount in usage.items() if m == measure)
            yield _family(f"tenant_{name}_total", meaning, ["tenant"], rows)
        yield from ProcessCollector(registry=None).collect()

    def _switch_metrics(self) -> Iterator[Metric]:
        controller = self._controller
        switches, held = controller.manager.network.switches, controller.event_log.slots_by_job()
        up = (([name], name in controller.connections) for name in switches)
        yield _family("switch_up", "1 if the switch is connected.", ["switch"], up)
        sizes = (([name], switch.slots) for name, switch in switches.items())
        yield _family("switch_slots", "The switch's memory, in slots.", ["switch"], sizes)
        used = (([name], slots.total()) for name, slots in held.items())
        yield _family("switch_slots_used", "Slots that are leased.", ["switch"], used)

    def _job_metrics(self) -> Iterator[Metric]:
        controller, manager = self._controller, self._controller.manager
        counts = (+controller.scheduler.counts).items()
        yield _family("jobs", "Jobs in the store.", ["tenant", "state"], counts)
        groups = groups_by_job(manager)
        now_at = controller.now_at()
        now = {job: traffic_of(manager, own, now_at)._asdict() for job, own in groups.items()}
        for name, key, meaning in (
            ("job_slots", "slots", "Slots that the job's groups hold."),
            ("job_borrowed_slots", "borrowed_slots", "Slots that they use while others pause."),
            ("job_allreduce_bits_per_second", "rate_bps", "The job's rate during all-reduces."),
            ("job_step_seconds", "step_s", "The duration of the job's recent steps."),
        ):
            rows = ((job, found[key]) for job, found in now.items() if found[key] is not None)
            yield _family(name, meaning, JobIdentity._fields, rows)
