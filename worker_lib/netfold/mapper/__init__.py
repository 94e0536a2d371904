"""Lays a model over a cluster. docs/mapper.md is the manual. Importing this loads no torch."""

from netfold.mapper.formats import load_graph, save_graph
from netfold.mapper.graph import Graph
from netfold.mapper.pipeline.drawing import draw_plan
from netfold.mapper.pipeline.options import PlanOptions
from netfold.mapper.pipeline.plan import Plan, host_of_each_rank, load_plan
from netfold.mapper.pipeline.planning import plan_pipeline

__all__ = [
    "Graph",
    "Plan",
    "PlanOptions",
    "draw_plan",
    "host_of_each_rank",
    "load_graph",
    "load_plan",
    "plan_pipeline",
    "save_graph",
]
