"""The least memory with which a policy meets some targets."""

import math
from collections.abc import Callable, Sequence

from netfold.errors import NetfoldError
from netfold_controller.memory.policies.loading import PolicyChoice
from netfold_controller.simulator.results.comparison import Point
from netfold_controller.simulator.results.metrics import Metrics
from netfold_controller.simulator.scenario import Memory, format_slots
from netfold_controller.simulator.study import Study
from netfold_controller.simulator.tuning.objectives import Target, loss

_PRECISION = 0.01


def least_memory(
    study: Study,
    choice: PolicyChoice,
    targets: Sequence[Target],
    on_run: Callable[[Point, bool], object] = lambda *_: None,
) -> tuple[Point, Point | None]:
    """A size that meets the targets, and one that does not, within 1% or one slot below it.

    It doubles and then bisects, which takes it that more memory never hurts. Raises NetfoldError
    if no size will do.
    """
    limits = [(target.figure, target.limit(study.ring_metrics)) for target in targets]

    def shortfalls(metrics: Metrics) -> str:
        over = ((figure, loss(metrics, figure), most) for figure, most in limits)
        return " and ".join(f"{f} is {is_:g}, over {most:g}" for f, is_, most in over if is_ > most)

    def attempt(slots: int) -> Point:
        point = Point(slots, study.simulate(choice, study.capacity(Memory(slots))).metrics)
        on_run(point, not shortfalls(point.metrics))
        return point

    if not shortfalls(study.ring_metrics):
        return Point(0, study.ring_metrics), None
    # With the best memory, jobs that queue may still be seated in a worse order.
    bound = study.simulate(PolicyChoice(name="unlimited"), study.capacity()).metrics
    if shortfalls(bound) and not study.scenario.topology:
        raise NetfoldError(f"no memory is enough: even if unlimited, {shortfalls(bound)}")

    most_groups = max(load.peak_groups for load in study.loads.values())
    plenty = 2 * most_groups * max(outcome.demand.max_slots for outcome in study.ring.outcomes)
    low, high = Point(0, study.ring_metrics), attempt(math.ceil(study.need_slots / 2))
    while why := shortfalls(high.metrics):
        if high.slots >= plenty:
            raise NetfoldError(
                f"no memory is enough for {choice.name}: with {format_slots(high.slots)}, {why}"
            )
        low, high = high, attempt(2 * high.slots)
    while high.slots - low.slots > max(1, _PRECISION * high.slots):
        middle = attempt((low.slots + high.slots) // 2)
        low, high = (middle, high) if shortfalls(middle.metrics) else (low, middle)
    return high, low
