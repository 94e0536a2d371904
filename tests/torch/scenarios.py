"""Scripts that must behave alike on gloo and on netfold: scenarios.py BACKEND FOLDER [NAME...].

Each scenario returns plain values. Each rank writes them, or the traceback, to FOLDER/RANK.json.
With DEVICE=cuda, their tensors are on a GPU.
"""

import copy
import faulthandler
import itertools
import json
import logging
import os
import sys
import time
import traceback
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import (
    debugging_hooks,
    default_hooks,
    post_localSGD_hook,
    powerSGD_hook,
    quantization_hooks,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.distributed import fake_pg  # noqa: F401 (registers "fake")

import netfold

LARGE = 50_000  # elements, which is too many for an exact sum
DEVICE = os.environ.get("DEVICE", "cpu")
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def outcome_of(function):
    try:
        return function()
    except (RuntimeError, ValueError, AssertionError):
        return "an error"


def new_model():
    torch.manual_seed(0)
    linear = partial(nn.Linear, device="cpu")  # A GPU would draw other weights.
    return nn.Sequential(linear(16, 96), nn.Tanh(), linear(96, 96), linear(96, 1)).to(DEVICE)


def train(model, optimizer=None, steps=4):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.05)
    generator = torch.Generator().manual_seed(dist.get_rank())
    for batch in torch.randn(steps, 8, 16, generator=generator, device="cpu").to(DEVICE):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        return model(torch.ones(2, 16).cumsum(0) / 4).flatten().tolist()


def train_with_hook(state, hook, **options):
    model = DistributedDataParallel(new_model(), **options)
    model.register_comm_hook(state, hook)
    return train(model)


@scenario
def small_values_beside_a_large_one_keep_their_digits():
    dist.all_reduce(metrics := torch.tensor([0.0123, 5e6, 1e-7]))
    return (metrics.double() / torch.tensor([0.0123, 5e6, 1e-7]).double()).tolist()


@scenario
def a_barrier_waits_for_earlier_sums():
    seen = []
    for barrier in (dist.barrier, lambda: dist.barrier(async_op=True).wait()):
        dist.all_reduce(tensor := torch.ones(4_000_000), async_op=True)
        barrier()
        seen.append(tensor[-1].item())
    return seen


@scenario
def a_callback_may_wait_for_another_sum():
    def sum_again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    def sum_again_blocking(future):
        dist.all_reduce(future.value())
        return future.value()

    time.sleep(0.2 * dist.get_rank())  # so that rank 0's callbacks are added in time
    first = dist.all_reduce(torch.ones(LARGE), async_op=True).get_future()
    return first.then(sum_again).then(sum_again_blocking).wait()[-1].item()


@scenario
def a_callback_that_raises_fails_only_its_own_future():
    future = dist.all_reduce(tensor := torch.ones(LARGE), async_op=True).get_future()
    failed = outcome_of(future.then(lambda _: 1 / 0).wait)
    dist.all_reduce(tensor)
    return [failed, tensor[0].item()]


@scenario
def the_allreduce_hook_trains():
    return train_with_hook(None, default_hooks.allreduce_hook, bucket_cap_mb=0.01)


@scenario
def the_noop_hook_trains():
    return train_with_hook(None, debugging_hooks.noop_hook)


@scenario
def the_fp16_hook_trains_roughly():
    return train_with_hook(None, default_hooks.fp16_compress_hook, bucket_cap_mb=0.01)


@scenario
def the_bf16_hook_trains_roughly():
    # DDP refuses this hook by its name unless NCCL is there.
    return train_with_hook(
        None, lambda state, bucket: default_hooks.bf16_compress_hook(state, bucket)
    )


def powersgd_state():
    return powerSGD_hook.PowerSGDState(None, 2, start_powerSGD_iter=2)


@scenario
def the_powersgd_hook_trains():
    return train_with_hook(powersgd_state(), powerSGD_hook.powerSGD_hook)


@scenario
def the_batched_powersgd_hook_does_as_it_does_on_gloo():
    hook = powerSGD_hook.batched_powerSGD_hook
    return outcome_of(lambda: train_with_hook(powersgd_state(), hook))


@scenario
def the_powersgd_hook_inside_the_fp16_wrapper_trains_roughly():
    hook = default_hooks.fp16_compress_wrapper(powerSGD_hook.powerSGD_hook)
    return train_with_hook(powersgd_state(), hook)


@scenario
def the_post_local_sgd_hook_trains():
    own_group, _ = dist.new_subgroups(1)
    state = post_localSGD_hook.PostLocalSGDState(None, own_group, start_localSGD_iter=2)
    return train_with_hook(state, post_localSGD_hook.post_localSGD_hook)


@scenario
def the_quantization_hooks_do_as_they_do_on_gloo():
    hooks = (
        quantization_hooks.quantization_pertensor_hook,
        quantization_hooks.quantization_perchannel_hook,
    )
    return [outcome_of(partial(train_with_hook, None, hook)) for hook in hooks]


@scenario
def a_compiled_ddp_model_trains():
    return train(torch.compile(DistributedDataParallel(new_model()), backend="aot_eager"))


@scenario
def a_compiled_function_may_call_collectives():
    def summed(tensor):
        tensor = tensor * 2
        dist.all_reduce(tensor)
        return functional.all_reduce(tensor, "sum", dist.group.WORLD) + 1

    return torch.compile(summed, backend="aot_eager", fullgraph=True)(torch.ones(LARGE))[0].item()


@scenario
def a_ddp_model_can_be_copied():
    return train(copy.deepcopy(DistributedDataParallel(new_model())))


@scenario
def fsdp2_trains():
    model, mesh = new_model(), init_device_mesh(DEVICE, (dist.get_world_size(),))
    for layer in (model[0], model[2], model):
        fully_shard(layer, mesh=mesh)
    return train(model)


@scenario
def zero_trains():
    model = DistributedDataParallel(new_model())
    return train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.05))


@scenario
def a_tensor_can_be_resized_after_its_sum():
    sizes = []
    for length in (3, LARGE):
        dist.all_reduce(tensor := torch.ones(length))
        sizes.append(tensor.resize_(4 * length).numel())
        sizes.append(tensor.untyped_storage().resize_(0).size())
    return sizes


@scenario
def a_monitored_barrier_passes_and_names_a_late_rank():
    dist.monitored_barrier()
    group = dist.new_group()
    if dist.get_rank() != 0:
        return "late"
    try:
        dist.monitored_barrier(group, timedelta(seconds=0.3))
    except RuntimeError as error:
        return "Rank 1 failed to pass" in str(error)


@scenario
def premul_sum_is_not_taken_for_a_plain_sum():
    def premultiplied():
        dist.all_reduce(tensor := torch.ones(3), dist._make_nccl_premul_sum(0.25), dist.new_group())
        return tensor.tolist()

    return outcome_of(premultiplied)


@scenario
def a_group_has_its_store_its_name_and_its_description():
    group = dist.new_group(group_desc="some ranks")
    group.get_group_store().set(f"from {dist.get_rank()}", "hello")
    return [group.get_group_store().get("from 0").decode(), group.group_name, group.group_desc]


@scenario
def a_group_is_bound_to_its_device():
    backend = f"cpu:{dist.get_backend()},cuda:gloo"
    group = dist.new_group(backend=backend, device_id=torch.device("cuda", 0))
    dist.all_reduce(tensor := torch.ones(1), group=group)
    return [str(group.bound_device_id), tensor.item()]


@scenario
def the_other_half_of_a_backend_is_made_as_named():
    def cuda_backend(name):
        group = dist.new_group(backend=f"cpu:{dist.get_backend()},cuda:{name}")
        dist.all_reduce(tensor := torch.ones(1), group=group)
        return [type(group._get_backend(torch.device("cuda"))).__name__, tensor.item()]

    return [cuda_backend("fake"), outcome_of(partial(cuda_backend, "nccl"))]


@scenario
def a_groups_methods_take_each_of_their_overloads():
    world, tensor = dist.group.WORLD, torch.ones(2)
    world.allreduce(tensor).wait()
    world.allreduce([tensor]).wait()
    world.allreduce(tensor, dist.ReduceOp.SUM).wait()
    world.allreduce(tensors=[tensor], op=dist.ReduceOp.SUM).wait()
    world.allreduce(tensor=tensor, op=dist.ReduceOp.MAX).wait()
    world.allreduce([tensor], dist.ReduceOp(dist.ReduceOp.SUM), timedelta(seconds=60)).wait()
    world.broadcast(tensor, root=1).wait()
    world.broadcast(tensor, 0).wait()
    world.allgather(gathered := [torch.zeros(2), torch.zeros(2)], tensor).wait()
    world.reduce_scatter(tensor, gathered, dist.ReduceOp.SUM).wait()
    world.reduce(gathered[0], 1, dist.ReduceOp.MAX).wait()
    return tensor.tolist()


@scenario
def coalesced_sums_give_each_tensor_its_own():
    tensors = [torch.ones(3), torch.full([LARGE], 2.0)]
    with dist._coalescing_manager():
        for tensor in tensors:
            dist.all_reduce(tensor)
    return [tensor[-1].item() for tensor in tensors]


def numbered(length, dtype=torch.float32):
    return ((torch.arange(length) + 7 * dist.get_rank()) % 50).to(dtype)


def fingerprint(*tensors):
    flat = torch.cat([tensor.flatten().to(torch.complex128).real for tensor in tensors])
    return int(flat @ (torch.arange(len(flat)) % 13).double())


@scenario
def every_form_of_all_gather_gathers():
    found = []
    for length, dtype in itertools.product(
        (0, 3, LARGE), (torch.bool, torch.bfloat16, torch.cfloat)
    ):
        own, empty = numbered(length, dtype), partial(torch.zeros, dtype=dtype)
        dist.all_gather(as_list := [empty(length), empty(length)], own)
        dist.all_gather_into_tensor(single := empty(2 * length), own)
        by_rank = [[empty(length), empty(1)] for _ in range(2)]
        dist.all_gather_coalesced(by_rank, [own, numbered(1, dtype)])
        found.append(fingerprint(*as_list, single, *by_rank[0], *by_rank[1]))
    with dist._coalescing_manager():
        for output in (outputs := [torch.zeros(6), torch.zeros(2 * LARGE)]):
            dist.all_gather_into_tensor(output, numbered(len(output) // 2))
    dist.all_gather_object(objects := [None, None], "x" * 9000 * dist.get_rank())
    return [found, fingerprint(*outputs), [*map(len, objects)]]


@scenario
def every_form_of_reduce_scatter_sums():
    found = []
    for length, dtype in itertools.product((3, LARGE), (torch.float16, torch.int64, torch.double)):
        whole = numbered(2 * length, dtype)
        dist.reduce_scatter_tensor(single := whole[:length].clone(), whole)
        uneven = [whole[:2], whole[2:]]
        dist.reduce_scatter(from_list := uneven[dist.get_rank()].clone(), uneven)
        dist.reduce_scatter_tensor(largest := single.clone(), whole, dist.ReduceOp.MAX)
        found.append(fingerprint(single, from_list, largest))
    with dist._coalescing_manager():
        for output in (outputs := [torch.zeros(3), torch.zeros(LARGE)]):
            dist.reduce_scatter_tensor(output, numbered(2 * len(output)))
    return [found, fingerprint(*outputs)]


@scenario
def the_root_sends_a_broadcast_and_receives_a_reduce():
    found = []
    for length, root in itertools.product((3, LARGE), range(2)):
        dist.broadcast(sent := numbered(length, torch.int8), root)
        dist.reduce(summed := numbered(length), root)
        found.append([fingerprint(sent), dist.get_rank() != root or fingerprint(summed)])
    return found


@scenario
def sizes_that_do_not_divide_are_refused():
    calls = (
        lambda: dist.reduce_scatter_tensor(torch.ones(3), torch.ones(7)),
        lambda: dist.all_gather_into_tensor(torch.ones(7), torch.ones(3)),
        lambda: dist.all_gather([torch.ones(3)], torch.ones(3)),
        lambda: dist.all_gather([torch.ones(3), torch.ones(3)], torch.ones(4)),
        lambda: dist.broadcast(torch.ones(3), group_src=2),
    )
    return [*map(outcome_of, calls)]


@scenario
def a_shorter_time_out_is_heeded():
    group = dist.new_group()
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.5), group)
    if dist.get_rank() != 0:
        return "late"
    return outcome_of(lambda: dist.all_reduce(torch.ones(3), group=group))


@scenario
def the_profiler_sees_each_collective():
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(LARGE))
        dist.all_reduce(torch.ones(7), async_op=True).wait()
    name = f"{dist.get_backend()}:all_reduce"
    return [[e.input_shapes, e.cpu_time_total > 0] for e in profile.events() if e.name == name]


@scenario
def a_group_can_be_destroyed_and_made_again():
    totals = []
    for _ in range(2):
        dist.all_reduce(tensor := torch.ones(1), group=(group := dist.new_group()))
        dist.destroy_process_group(group)
        totals.append(tensor.item())
    return totals


if __name__ == "__main__":
    backend, folder, *names = sys.argv[1:]
    logging.getLogger("torch").setLevel(logging.ERROR)
    if DEVICE != "cpu":
        torch.set_default_device(DEVICE)
    dist.init_process_group(backend, timeout=timedelta(seconds=120))
    bystander, results = dist.new_group(backend="gloo"), {}
    for name in names or SCENARIOS:
        faulthandler.dump_traceback_later(200, exit=True)
        try:
            results[name] = {"value": SCENARIOS[name]()}
        except Exception:
            results[name] = {"traceback": traceback.format_exc()}
        results["switch_bytes"] = netfold.stats().switch_bytes
        Path(folder, f"{dist.get_rank()}.json").write_text(json.dumps(results))
        dist.barrier(bystander)
    dist.destroy_process_group()
