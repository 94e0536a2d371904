import itertools

import numpy as np
import pytest

from netfold.mapper.network import DeviceNetwork
from netfold.mapper.pipeline.candidate import PlanCandidate
from netfold.mapper.pipeline.job_shape import JobShape
from netfold.mapper.pipeline.mapping_cost import stage_by_stage
from netfold.timing import LINK_EFFICIENCY
from netfold.topology import load_topology
from tests.mapper.graphs import chain, random_graph, random_topology


def candidate(graph, shape, topology):
    mapping = stage_by_stage(range(shape.stages * shape.replicas), shape)
    return PlanCandidate.from_partition(
        graph, np.arange(shape.stages * shape.chunks), shape, DeviceNetwork(topology), mapping
    )


@pytest.mark.parametrize(("schedule", "held"), [("gpipe", [8] * 4), ("1f1b", [4, 3, 2, 1])])
def test_equal_stages_have_the_textbook_step_bubble_and_memory(schedule, held):
    graph = chain(4, time_s=1, output_bytes=0, saved_bytes=1)
    timeline = candidate(graph, JobShape(4, 1, 8, schedule), load_topology("star:4")).timeline
    assert timeline.step_time_s == pytest.approx((8 + 3) * 3)
    assert timeline.bubble == pytest.approx(3 / 11)
    assert timeline.peak_memory_bytes == held


def test_a_slow_link_sets_the_pace():
    graph = chain(2, time_s=0, output_bytes=1e6)
    timeline = candidate(
        graph, JobShape(2, 1, 5, "gpipe"), load_topology("star:2,rate=1MB/s")
    ).timeline
    assert timeline.step_time_s == pytest.approx(10 / LINK_EFFICIENCY)


@pytest.mark.parametrize(
    ("schedule", "chunks", "idle_s"),
    [("interleaved", 2, 4.5), ("zero-bubble", 1, 3), ("zero-bubble-v", 2, 1.5)],
)
def test_the_other_schedules_have_the_bubbles_of_their_papers(schedule, chunks, idle_s):
    """1F1B idles for 9 s here. Under ZB-V, only the last stage's late start is left."""
    sizes = {"output_bytes": 0, "kind": "linear", "parameter_bytes": 1}
    graph, shape = (
        chain(4 * chunks, time_s=1 / chunks, **sizes),
        JobShape(4, 1, 8, schedule, 2, chunks),
    )
    step_s = candidate(graph, shape, load_topology("star:4")).timeline.step_time_s
    assert step_s == pytest.approx(8 * 3 + idle_s)


def test_all_but_the_last_bucket_is_summed_beside_the_backward_pass():
    graph, shape = chain(8, time_s=1, parameter_bytes=0.94e7), JobShape(1, 2, 1)
    network = DeviceNetwork(load_topology("star:2,rate=10MB/s"))
    made = PlanCandidate.from_partition(graph, np.zeros(8, int), shape, network, ((0, 1),))
    assert (made.costs.sums[0].duration_s, made.timeline.step_time_s) == pytest.approx((8, 24 + 1))


SCHEDULES = [
    ("gpipe", 1),
    ("1f1b", 1),
    ("interleaved", 2),
    ("zero-bubble", 2),
    ("zero-bubble-v", 2),
]


@pytest.mark.parametrize("seed", range(30))
def test_every_pass_runs_once_after_what_it_needs_and_the_quick_bound_holds(seed):
    schedule, chunks = SCHEDULES[seed % 5]
    shape = JobShape(4, 2, 4 + seed % 3, schedule, 2, chunks, ["none", "optimizer"][seed % 2])
    made = candidate(random_graph(seed, 4 * chunks), shape, random_topology(seed, 8))
    spans = {}
    for stage, passes in enumerate(shape.order.passes):
        own = [span for span in made.timeline.spans if span.stage == stage]
        assert all(a.end_s <= b.start_s + 1e-12 for a, b in itertools.pairwise(own))
        spans |= zip(passes, (span for span in own if span.activity != "sum"), strict=True)
    for n in range(shape.micro_batches):
        way = [spans["forward", chunk, n] for chunk in range(4 * chunks)]
        way += [spans["backward", chunk, n] for chunk in reversed(range(4 * chunks))]
        assert all(a.end_s <= b.start_s + 1e-12 for a, b in itertools.pairwise(way))
    assert made.min_micro_batch_time_s <= made.micro_batch_time_s * (1 + 1e-9)
