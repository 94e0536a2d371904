"""Whatever the planner may choose, `Pipeline` runs, and gets what one process would."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

from netfold.errors import InputError
from netfold.mapper import (
    PlanOptions,
    Roofline,
    load_times,
    plan_pipeline,
    profile_model,
    with_measured_times,
)
from netfold.topology import load_topology
from tests.mapper.graphs import chain
from tests.mapper.models import Stack, stack, tangle_loss

PLANS = {
    "plain": {"stages": 2, "replicas": 2, "schedule": "1f1b"},
    "recomputed": {"stages": 2, "replicas": 2, "schedule": "1f1b", "recompute": True},
    "interleaved": {"stages": 4, "schedule": "interleaved", "chunks": 2},
    "zero-bubble": {"stages": 4, "schedule": "zero-bubble", "chunks": 1},
    "zero-bubble-2": {"stages": 2, "replicas": 2, "schedule": "zero-bubble", "chunks": 2},
    "v-sharded": {"stages": 2, "replicas": 2, "schedule": "zero-bubble-v", "sharding": "optimizer"},
    "sharded": {"stages": 2, "replicas": 2, "schedule": "gpipe", "sharding": "optimizer"},
    "fsdp": {"stages": 1, "replicas": 4, "sharding": "full"},
    "fsdp-recomputed": {"stages": 1, "replicas": 4, "sharding": "full", "recompute": True},
}
HALF_PLANS = {"half": PLANS["plain"], "half-sharded": PLANS["v-sharded"]}
BATCHES = torch.randint(20, (4, 16, 6), generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def graph():
    return profile_model(*stack(), accelerator=Roofline(1e6), repeats=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, graph):
    pytest.importorskip("torch", minversion="2.13")
    folder = tmp_path_factory.mktemp("choices")
    half = profile_model(*stack(), accelerator=Roofline(1e6), repeats=1, dtype="bf16")
    for profiled, plans in ((graph, PLANS), (half, HALF_PLANS)):
        for name, fixed in plans.items():
            options = PlanOptions(**{"sharding": "none"} | fixed, batch=16, budget_s=0)
            plan_pipeline(profiled, load_topology("star:4"), options).plan.save(
                folder / f"{name}.json"
            )
    torch.save(BATCHES, folder / "batches.pt")
    other = Stack().state_dict() | {"positions.weight": torch.ones(7, 16)}
    dcp.save({"model": other}, checkpoint_id=folder / "other", no_dist=True)
    command = [sys.executable, "-m", "tests.torch.stack_worker", folder, *PLANS, *HALF_PLANS]
    settings = {"NETFOLD_PATH": "ring", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(command, env=os.environ | settings, cwd=Path(__file__).parents[2], check=True)
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [torch.load(folder / f"rank{rank}.pt") for rank in range(4)]


@pytest.fixture(scope="module")
def alone():
    """Returns one process's losses, and its gradients and eval loss after the first step."""
    model, _ = stack()
    optimizer, found = torch.optim.AdamW(model.parameters(), lr=0.01), {"losses": []}
    for step, tokens in enumerate(BATCHES):
        optimizer.zero_grad()
        (loss := tangle_loss(model.train()(tokens), tokens)).backward()
        optimizer.step()
        found["losses"].append(loss.item())
        if step == 0:
            found["gradients"] = {
                k: p.grad for k, p in model.named_parameters() if p.grad is not None
            }
            found["eval"] = tangle_loss(model.eval()(BATCHES[1][:8]), BATCHES[1][:8]).item()
    return found


@pytest.mark.parametrize("name", PLANS | HALF_PLANS)
def test_each_choice_gives_the_losses_and_gradients_of_one_process(ranks, alone, name):
    tolerance, checked = 0.05 if name in HALF_PLANS else 1e-5, set()
    for result in (rank[name] for rank in ranks):
        assert result["losses"] == pytest.approx(alone["losses"][:2], rel=tolerance)
        assert result["eval"] == pytest.approx(alone["eval"], rel=tolerance)
        for key, gradient in result["gradients"].items():
            expected = alone["gradients"][key]
            assert gradient.dtype == torch.float32
            assert (gradient - expected).norm() <= tolerance * max(expected.norm(), 0.05), key
        checked |= result["gradients"].keys()
    assert checked == alone["gradients"].keys()


def test_each_choice_saves_the_memory_that_it_is_for(ranks):
    def total(name, key):
        return sum(rank[name][key] for rank in ranks)

    assert total("recomputed", "kept_bytes") < 0.9 * total("plain", "kept_bytes")
    assert total("half", "kept_bytes") < 0.6 * total("plain", "kept_bytes")
    assert total("sharded", "elements") < 0.52 * total("plain", "elements")


def test_gradients_are_summed_while_the_backward_pass_runs(ranks):
    assert all(rank["plain"]["sums_in_backward"] >= 3 for rank in ranks)


@pytest.mark.parametrize("name", ["fsdp", "interleaved"])
def test_a_run_resumes_under_another_plan_from_its_last_whole_checkpoint(ranks, alone, name):
    for extra, losses in (rank["resumed"][name] for rank in ranks):
        assert (extra, losses) == ({"step": 2}, pytest.approx(alone["losses"], rel=1e-4))


def test_a_checkpoint_loads_into_the_plain_model_and_its_optimizer(folder, alone):
    from torch.distributed.checkpoint import state_dict

    optimizer = torch.optim.AdamW((model := Stack()).parameters())
    model.unused.requires_grad_(False)
    options = state_dict.StateDictOptions(flatten_optimizer_state_dict=True)
    weights, moments = state_dict.get_state_dict(model, optimizer, options=options)
    dcp.load({"model": weights, "optimizer": moments}, checkpoint_id=folder / "run", no_dist=True)
    state_dict.set_optimizer_state_dict(model, optimizer, moments, options=options)
    tangle_loss(model(BATCHES[2]), BATCHES[2]).backward()
    optimizer.step()
    loss = tangle_loss(model(BATCHES[3]), BATCHES[3])
    assert loss.item() == pytest.approx(alone["losses"][3], rel=1e-4)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("cut", "__1_0.distcp: it is cut short"),
        ("never-whole", "its save was cut short"),
        ("other", "another model: its positions.weight has the shape [7, 16], not [6, 16]"),
        ("absent", "there is no checkpoint"),
        ("optimizer", "not of this kind of optimizer"),
        ("overwrite", "holds other files"),
    ],
)
def test_a_wrong_checkpoint_is_refused_on_every_rank_with_the_reason(ranks, case, message):
    assert all(message in rank["resumed"]["refusals"][case] for rank in ranks)


def test_a_rank_builds_only_its_own_weights_of_a_model_on_the_meta_device(ranks):
    total = sum(parameter.numel() for parameter in Stack().parameters())
    for result in (rank["meta"] for rank in ranks):
        assert result["made"] == result["held"] < total / 2
        assert result["is_left_on_meta"]
        assert result["losses"] == sorted(result["losses"], reverse=True)
        assert "pass `initialize`" in result["refusal"]


def test_a_plan_that_is_made_from_a_runs_times_predicts_them(folder, graph):
    times = load_times(folder / "times0.json")
    assert len(str(times).splitlines()) == 4
    corrected = with_measured_times(graph, times)
    for stage in times.stages:
        own = [op.accelerator for op in corrected.operators if op.id in stage.nodes]
        assert sum(each.forward_s for each in own) == pytest.approx(stage.forward_s)
        assert stage.forward_s != pytest.approx(stage.planned_forward_s)
    with pytest.raises(InputError, match="of no size of the graph chain"):
        with_measured_times(chain(3), times)
