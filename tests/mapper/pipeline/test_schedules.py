import itertools
from types import SimpleNamespace

import pytest
import torch
from torch.distributed import pipelining

from netfold.mapper.pipeline.schedules import pass_order, why_not

TORCHS = {
    ("interleaved", 2): "ScheduleInterleaved1F1B",
    ("interleaved", 3): "ScheduleInterleaved1F1B",
    ("zero-bubble", 1): "ScheduleInterleavedZeroBubble",
    ("zero-bubble", 2): "ScheduleInterleavedZeroBubble",
    ("zero-bubble-v", 2): "ScheduleZBVZeroBubble",
}
KINDS = {"F": "forward", "B": "backward", "I": "backward", "W": "weights"}


@pytest.mark.parametrize(("schedule", "chunks"), TORCHS)
def test_the_planners_order_of_passes_is_torchs(schedule, chunks):
    pytest.importorskip("torch", minversion="2.13")
    compared = 0
    for stages, count in itertools.product(range(2, 6), range(2, 14)):
        if why_not(schedule, stages, chunks, count):
            continue
        about = {"group_size": stages, "group_rank": 0, "num_stages": stages * chunks}
        own = [SimpleNamespace(submod=torch.nn.Module(), **about) for _ in range(chunks)]
        theirs = getattr(pipelining, TORCHS[schedule, chunks])(own, count).pipeline_order
        ours = pass_order(schedule, stages, chunks, count)
        assert ours.passes == [
            [
                (KINDS[action.computation_type.value], action.stage_index, action.microbatch_index)
                for action in filter(None, theirs[stage])
            ]
            for stage in range(stages)
        ]
        compared += 1
    assert compared > 20
