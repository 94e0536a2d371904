"""Cuts a graph into the stages of a pipeline, so that the busiest has the least to do."""

from netfold.mapper.pipeline.partition.partitioner import Partitioner
from netfold.mapper.pipeline.partition.seats import Partition, Seat, Seating
from netfold.mapper.pipeline.partition.workload import Workload, workload_of

__all__ = ["Partition", "Partitioner", "Seat", "Seating", "Workload", "workload_of"]
