"""Graph files: our own, dnn-partitioning's and PipeDream's, told apart by their content."""

from pathlib import Path

from netfold.files import is_json, mentions_key, other_form, parse_json_or_yaml, read_text
from netfold.mapper.formats.dnn_partitioning import graph_from_dnn_partitioning, is_dnn_partitioning
from netfold.mapper.formats.native import graph_from_document, save_graph
from netfold.mapper.formats.pipedream import graph_from_pipedream, is_pipedream
from netfold.mapper.graph import MAX_OPERATORS, Graph

__all__ = ["load_graph", "save_graph"]

_FORMS = ("netfold's JSON or YAML", "dnn-partitioning's JSON", "PipeDream's graph.txt")


def load_graph(path: str | Path) -> Graph:
    """Reads a graph file in any of the three formats.

    A file that is unreadable or malformed raises `InputError`, which names the place in the file.
    """
    text, source, name = read_text(path), str(path), Path(path).stem
    if not is_json(text, source) and is_pipedream(text):
        return graph_from_pipedream(text, source, name)
    if text.strip() and not mentions_key(text, "nodes", "node", "version"):
        raise other_form(source, "graph", _FORMS)
    document = parse_json_or_yaml(text, source)
    document.require_at_most(MAX_OPERATORS, "nodes")
    if is_dnn_partitioning(document.data):
        return graph_from_dnn_partitioning(document, name)
    return graph_from_document(document, name)
