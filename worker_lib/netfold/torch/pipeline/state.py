"""The parameters and buffers that one rank holds, and the groups of ranks that hold them too."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import fx
from torch._subclasses import FakeTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Shard, distribute_tensor

from netfold.errors import InputError
from netfold.mapper import Plan
from netfold.mapper.capture.program import ExportedModel
from netfold.mapper.capture.staging import Chunk, ChunkSplitter
from netfold.mapper.pipeline.stages import BUCKET_BYTES
from netfold.torch.pipeline.buckets import Bucket, ShardedBucket, Weight, make_buckets
from netfold.torch.pipeline.exchange import FullyShardedExchange, WeightExchange
from netfold.torch.pipeline.initialization import Initializer, is_unset, materialize, named_tensors


class _Holders(NamedTuple):
    """The ranks of some stages. Only their sums and gathers go through netfold."""

    group: dist.ProcessGroup
    plain: dist.ProcessGroup
    mesh: DeviceMesh | None  # if they shard


class StageState:
    """Takes this rank's tensors from a model, or makes them if the model is on the meta device.

    Every rank must make one together. Holders of the same tensor start from their lowest rank's.
    `module` has them under the model's own names, and `unset` names those that got no value.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        splitter: ChunkSplitter,
        plan: Plan,
        stage: int,
        device: torch.device,
        initialize: Initializer | None,
    ) -> None:
        self._plan, self._device = plan, device
        self.stage_of_chunk = {c: s for s in range(len(plan.stages)) for c in plan.chunks_on(s)}
        tensors, first_names = named_tensors(model), dict[torch.Tensor, str]()
        self._first_name = {name: first_names.setdefault(t, name) for name, t in tensors.items()}
        self.stages_of = self._stages_by_tensor(splitter)
        self._holders = self._create_groups(stage)
        readers = (node for node in splitter.readers() if node.target in self._first_name)
        dtypes = {self.name_of(node): splitter.program.example(node).dtype for node in readers}
        own = [name for name, stages in self.stages_of.items() if stage in stages]
        self._weights: dict[str, Weight] = {}
        self._held: dict[str, torch.Tensor] = {}
        self.unset: list[str] = []
        for name, tensor in materialize(model, own, initialize, int(torch.randint(2**31, ()))):
            if tensors[name].is_meta and is_unset(tensor):
                self.unset.append(name)
            self._held[name] = self._take(name, tensor, dtypes.get(name, tensor.dtype))
        self.module = self._as_module(model)

    def name_of(self, node: fx.Node) -> str:
        return self._first_name.get(str(node.target), "")

    def values_for(self, program: ExportedModel) -> dict[fx.Node, Any]:
        """Returns what the program reads here: working weights, buffers and constants."""
        values: dict[fx.Node, Any] = {}
        for node in program.module.graph.find_nodes(op="get_attr"):
            if (name := self.name_of(node)) in self._held:
                values[node] = (
                    self._weights[name].working if name in self._weights else self._held[name]
                )
            elif not name:
                values[node] = self._constant(program.state(node), str(node.target))
        return values

    def exchange_for(self, chunks: Sequence[Chunk]) -> WeightExchange:
        """Puts each chunk's weights into buckets, as the planner expects."""
        runs, left = (
            list[list[str]](),
            dict.fromkeys(n for n in self.stages_of if n in self._weights),
        )
        for chunk in chunks:
            size_bytes = BUCKET_BYTES
            for names in ([*map(self.name_of, block.own_weights)] for block in chunk.blocks):
                if names and size_bytes >= BUCKET_BYTES:
                    runs.append([])
                    size_bytes = 0
                for name in (name for name in names if self._weights[name].working.dim()):
                    runs[-1].append(name)
                    size_bytes += self._weights[name].working.nbytes
                    del left[name]
        shared = defaultdict(list)
        for name in left:
            shared[self.stages_of[name]].append(name)
        buckets = [bucket for run in runs for bucket in self._buckets(run)]
        last = [bucket for stages in sorted(shared) for bucket in self._buckets(shared[stages])]
        if self._plan.sharding == "full" and self._plan.replicas > 1:
            return FullyShardedExchange([b for b in buckets if isinstance(b, ShardedBucket)], last)
        return WeightExchange(buckets, last)

    def _buckets(self, names: list[str]) -> list[Bucket]:
        if not names:
            return []
        group = self._holders[self.stages_of[names[0]]].group
        return make_buckets([self._weights[name] for name in names], group)

    def _stages_by_tensor(self, splitter: ChunkSplitter) -> dict[str, tuple[int, ...]]:
        """The first stage holds what no operator reads, so that a checkpoint is whole."""
        readers = defaultdict[str, set[int]](set)
        for node, chunks in splitter.readers().items():
            readers[self.name_of(node)].update(map(self.stage_of_chunk.__getitem__, chunks))
        self._read = {name for name, stages in readers.items() if stages}
        return {name: tuple(sorted(readers[name])) or (0,) for name in self._first_name.values()}

    def _create_groups(self, stage: int) -> dict[tuple[int, ...], _Holders]:
        groups = {}
        for stages in sorted(set(self.stages_of.values())):
            ranks = [rank for each in stages for rank in self._plan.stages[each].ranks]
            # Every rank must make every group, whether or not it is a member.
            group, plain = dist.new_group(ranks), dist.new_group(ranks, backend="gloo")
            if stage in stages:
                shards = self._plan.sharding != "none" and self._plan.replicas > 1
                mesh = DeviceMesh.from_group(group, self._device.type) if shards else None
                groups[stages] = _Holders(group, plain, mesh)
        return groups

    def _take(self, name: str, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Returns the tensor as this rank keeps it. `dtype` is the type in which it is read."""
        holders, is_trained = self._holders[self.stages_of[name]], tensor.requires_grad
        is_wide = is_trained and self._plan.master_weights and dtype.itemsize < 4
        data = tensor.detach().to(self._device, torch.float32 if is_wide else dtype).contiguous()
        if holders.plain.size() > 1:
            dist.broadcast(data, group=holders.plain, group_src=0)
        if not isinstance(tensor, torch.nn.Parameter):
            return data
        if holders.mesh and is_trained and data.dim():
            shards = distribute_tensor(data, holders.mesh, [Shard(0)], src_data_rank=None)
            master = torch.nn.Parameter(shards.clone())
        else:
            master, tensor.data = tensor, data
        if is_trained and name in self._read:
            working = torch.empty_like(data, dtype=dtype, requires_grad=True)
            working.untyped_storage().resize_(0)
            self._weights[name] = Weight(master, working)
        return master

    def _constant(self, value: object, name: str) -> object:
        if not isinstance(value, torch.Tensor):
            return value
        if value.is_meta or isinstance(value, FakeTensor):
            raise InputError(
                f"{name} is neither a parameter nor a buffer, so on the meta device it has no"
                " value; register it as a buffer"
            )
        return value.to(self._device)

    def _as_module(self, model: torch.nn.Module) -> torch.nn.Module:
        root, saved = torch.nn.Module(), model.state_dict(keep_vars=True).keys()
        for name, first in self._first_name.items():
            if (tensor := self._held.get(first)) is None:
                continue
            module, (*path, attribute) = root, name.split(".")
            for part in path:
                if part not in module._modules:
                    module.add_module(part, torch.nn.Module())
                module = module.get_submodule(part)
            if isinstance(tensor, torch.nn.Parameter):
                module.register_parameter(attribute, tensor)
            else:
                module.register_buffer(attribute, tensor, persistent=name in saved)
        return root
