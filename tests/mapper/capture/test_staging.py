import pytest
import torch

from netfold.errors import InputError
from netfold.mapper.capture.program import ExportedModel
from netfold.mapper.capture.staging import ChunkSplitter
from netfold.torch.pipeline.chunks import ChunkModule
from netfold.torch.pipeline.exchange import WeightExchange
from tests.mapper.models import tangle


@pytest.fixture(scope="module")
def program():
    model, inputs = tangle()
    return ExportedModel(model.eval(), inputs)


def test_a_model_cut_after_every_operator_gives_the_same_outputs(program):
    model, values = tangle()
    expected = tuple(model.eval()(*values).values())
    splitter = ChunkSplitter(program, [[node.name] for node in program.operators])
    state = {node: program.state(node) for node in splitter.readers()}
    for index in range(len(program.operators)):
        chunk = splitter.chunk(index, torch.device("cpu"))
        values = ChunkModule(chunk, state, WeightExchange([], []))(*values)
        declared = [(example.shape, example.requires_grad) for example in chunk.output_examples]
        assert [(value.shape, value.requires_grad) for value in values] == declared
    torch.testing.assert_close(values, expected)


def test_stages_out_of_order_or_with_a_node_missing_are_refused(program):
    names = [node.name for node in program.operators]
    with pytest.raises(InputError, match="which it reads"):
        ChunkSplitter(program, [names[3:], names[:3]])
    with pytest.raises(InputError, match=f"differ in the node '{names[0]}'"):
        ChunkSplitter(program, [names[1:]])


def test_stages_that_separate_a_buffers_update_from_its_reader_are_refused():
    program = ExportedModel(torch.nn.BatchNorm1d(2), [torch.ones(3, 2)])
    with pytest.raises(InputError, match="which read and update"):
        ChunkSplitter(program, [[node.name] for node in program.operators])
