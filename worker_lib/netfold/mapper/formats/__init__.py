"""Graph files: our own, dnn-partitioning's and PipeDream's, told apart by their content."""

from pathlib import Path

from netfold.files import parse_json, parse_yaml, read_text
from netfold.mapper.formats.dnn_partitioning import graph_from_dnn_partitioning, is_dnn_partitioning
from netfold.mapper.formats.native import graph_from_document, save_graph
from netfold.mapper.formats.pipedream import graph_from_pipedream, is_pipedream
from netfold.mapper.graph import Graph

__all__ = ["load_graph", "save_graph"]


def load_graph(path: str | Path) -> Graph:
    """Raises `InputError`, with the place in the file."""
    text, name = read_text(path), Path(path).stem
    is_json = text.lstrip().startswith("{") or Path(path).suffix.lower() == ".json"
    if not is_json and is_pipedream(text):
        return graph_from_pipedream(text, str(path), name)
    document = parse_json(text, str(path)) if is_json else parse_yaml(text, str(path))
    if is_dnn_partitioning(document.data):
        return graph_from_dnn_partitioning(document, name)
    return graph_from_document(document, name)
