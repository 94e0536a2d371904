"""Runs micro-batches forward through the stages, with the model in eval mode."""

from collections.abc import Iterator, Sequence

import torch
import torch.distributed as dist

from netfold.mapper import Plan
from netfold.mapper.capture.program import ExportedModel
from netfold.mapper.capture.staging import ChunkSplitter, chunks_beside_state
from netfold.torch.pipeline.chunks import ChunkModule
from netfold.torch.pipeline.exchange import WeightExchange
from netfold.torch.pipeline.state import StageState


class Evaluator:
    """Cuts the model's eval-mode program so that each stage needs only the weights that it has."""

    def __init__(
        self,
        program: ExportedModel,
        plan: Plan,
        state: StageState,
        exchange: WeightExchange,
        line: dist.ProcessGroup,
        device: torch.device,
    ) -> None:
        """`line` has the ranks of this rank's pipeline, in the order of their stages."""
        self.program, self._line, self._device = program, line, device
        self._stage_of = state.stage_of_chunk
        holders = {
            node: {
                chunk for chunk, stage in self._stage_of.items() if stage in state.stages_of[name]
            }
            for node in program.module.graph.find_nodes(op="get_attr")
            if (name := state.name_of(node))
        }
        splitter = ChunkSplitter(
            program, chunks_beside_state(program, holders, len(self._stage_of))
        )
        values = state.values_for(program)
        self._modules = {
            index: ChunkModule(splitter.chunk(index, device), values, exchange)
            for index in plan.chunks_on(line.rank())
        }

    def run(self, micro_batch: Sequence[torch.Tensor]) -> Sequence[torch.Tensor] | None:
        """Returns the model's outputs, flattened, on the stage that has the last chunk."""
        values = micro_batch
        for index, module in self._modules.items():
            if index and index - 1 not in self._modules:
                values = [*self._receive(module.chunk.input_examples, self._stage_of[index - 1])]
            values = tuple(module(*values))
            if index + 1 not in self._stage_of:
                return values
            for value in () if index + 1 in self._modules else values:
                dist.send(value, group=self._line, group_dst=self._stage_of[index + 1])
        return None

    def _receive(self, examples: Sequence[torch.Tensor], stage: int) -> Iterator[torch.Tensor]:
        for example in examples:
            tensor = torch.empty_like(example, device=self._device)
            dist.recv(tensor, group=self._line, group_src=stage)
            yield tensor
