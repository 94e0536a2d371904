"""Checks CUDA tensors on a real GPU, under torchrun. The ranks may share one card."""

import itertools
import os
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from tests.torch.scenarios import new_model

LARGE = 6_000_000
# The last GPU, so that a context on the first would show.
torch.cuda.set_device((-1 - int(os.environ["LOCAL_RANK"])) % torch.cuda.device_count())
dist.init_process_group("netfold")
rank, ranks = dist.get_rank(), dist.get_world_size()
values = torch.arange(LARGE, device="cuda").remainder(100).float()
dist.all_reduce(values.clone())  # so that the pinned memory is cached

with torch.cuda.stream(side := torch.cuda.Stream()):
    side.wait_stream(torch.cuda.default_stream())
    summed = torch.zeros_like(values)
    torch.cuda._sleep(2 * 10**9)
    summed.copy_(values)
    work = dist.all_reduce(summed, async_op=True)
    assert not side.query(), "the call waited for the kernels before it"
work.wait()
assert torch.equal(summed, ranks * values)

shard, gathered = torch.empty(LARGE // ranks, device="cuda"), torch.empty_like(values)
dist.reduce_scatter_tensor(shard, values, dist.ReduceOp.AVG)
dist.all_gather_into_tensor(gathered, shard)
assert torch.equal(gathered, values)

with patch.dict(os.environ, NETFOLD_PATH="ring"):
    ring = dist.new_group()
noise = torch.randn(LARGE, generator=torch.Generator().manual_seed(rank))
dtypes = torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.float64
for dtype, length, group in itertools.product(dtypes, (0, 3, 5000, LARGE), (None, ring)):
    on_gpu = (on_cpu := (100 * noise[:length]).to(dtype)).cuda()
    dist.all_reduce(on_cpu)
    dist.all_reduce(on_gpu, group=group)
    assert torch.equal(on_gpu.cpu(), on_cpu), f"{length} of {dtype} has other bits on a GPU"

matrix = torch.full([4000, 3], rank + 1.0, device="cuda")
ops = [(0, dist.ReduceOp.SUM), (1, dist.ReduceOp.MAX)] * 2
for work in [dist.all_reduce(matrix[:, column], op, async_op=True) for column, op in ops]:
    work.wait()
assert matrix.unique(dim=0).tolist() == [[6, 2, rank + 1]]

sent, received = torch.full([1000], rank, device="cuda"), torch.full([1000], -1, device="cuda")
exchange = [dist.P2POp(dist.isend, sent, 1 - rank), dist.P2POp(dist.irecv, received, 1 - rank)]
for work in dist.batch_isend_irecv(exchange):
    work.wait()
assert (received == 1 - rank).all()

gradients = []
for group in (None, dist.new_group(backend="gloo")):
    model = DistributedDataParallel(new_model().cuda(), process_group=group, bucket_cap_mb=0.01)
    model(torch.full([8, 16], rank + 1.0, device="cuda")).sum().backward()
    gradients.append([parameter.grad for parameter in model.parameters()])
torch.testing.assert_close(*gradients)
dist.destroy_process_group()
print("ok")
