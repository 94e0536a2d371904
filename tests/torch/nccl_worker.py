"""Checks the hand-over to NCCL, under torchrun. Each rank needs a GPU of its own."""

import os

import torch
import torch.distributed as dist

import netfold

torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
dist.init_process_group("netfold", device_id=device)
rank, ranks = dist.get_rank(), dist.get_world_size()
assert isinstance(dist.group.WORLD._get_backend(device), dist.ProcessGroupNCCL)

dist.all_reduce(summed := torch.ones(5000, device=device))
assert (summed.unique().item(), netfold.stats().other_bytes) == (ranks, 0)

matrix = torch.full([4, 6], rank + 1.0, device=device)
dist.all_reduce(matrix[:, 1], dist.ReduceOp.MAX)
dist.all_to_all_single(dealt := torch.empty(ranks, device=device), matrix[0, :1].repeat(ranks))
assert (matrix[:, 1].unique().item(), dealt.tolist()) == (ranks, [*range(1, ranks + 1)])

sent, received = torch.full([9], rank, device=device), torch.full([9], -1, device=device)
following, previous = (rank + 1) % ranks, (rank - 1) % ranks
exchange = [dist.P2POp(dist.isend, sent, following), dist.P2POp(dist.irecv, received, previous)]
for work in dist.batch_isend_irecv(exchange):
    work.wait()
assert (received == previous).all()
assert netfold.stats().other_bytes == 4 * 4 + 4 * ranks + 2 * 9 * 8
dist.barrier()
dist.destroy_process_group()
print("ok")
