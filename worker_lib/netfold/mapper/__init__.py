"""Lays a model over a cluster. docs/mapper.md and docs/placement.md are the manuals."""

from importlib import import_module
from typing import TYPE_CHECKING

from netfold.mapper.formats import load_graph, save_graph
from netfold.mapper.graph import Graph
from netfold.mapper.pipeline.measured import RunTimes, load_times, with_measured_times
from netfold.mapper.pipeline.options import PlanOptions
from netfold.mapper.pipeline.plan import Plan, host_of_each_rank, load_plan
from netfold.mapper.pipeline.planning import plan_pipeline
from netfold.mapper.placement.options import PlaceOptions
from netfold.mapper.placement.result import Placement, load_placement
from netfold.mapper.placement.search import place_operators

if TYPE_CHECKING:
    from netfold.mapper.capture.estimating import Roofline
    from netfold.mapper.capture.models import load_model
    from netfold.mapper.capture.profiling import profile_model
    from netfold.mapper.pipeline.drawing import draw_plan
    from netfold.mapper.placement.drawing import draw_placement
    from netfold.mapper.placement.running import apply_placement

__all__ = [
    "Graph",
    "PlaceOptions",
    "Placement",
    "Plan",
    "PlanOptions",
    "Roofline",
    "RunTimes",
    "apply_placement",
    "draw_placement",
    "draw_plan",
    "host_of_each_rank",
    "load_graph",
    "load_model",
    "load_placement",
    "load_plan",
    "load_times",
    "place_operators",
    "plan_pipeline",
    "profile_model",
    "save_graph",
    "with_measured_times",
]

# These load torch or matplotlib, which planning does not need, so they are imported on first use.
_MODULES = {
    "Roofline": "capture.estimating",
    "apply_placement": "placement.running",
    "draw_placement": "placement.drawing",
    "draw_plan": "pipeline.drawing",
    "load_model": "capture.models",
    "profile_model": "capture.profiling",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
