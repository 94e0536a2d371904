"""Finds the six blocks of a program's pipeline, and joins their translations."""

from netfold_switch.compiler.layout import Json
from netfold_switch.compiler.source import TNA_FORMAT_VERSION
from netfold_switch.compiler.tna import NO_MATCH, PIPE_FIELD
from netfold_switch.tna.controls import ControlTranslator
from netfold_switch.tna.parsers import ParserTranslator
from netfold_switch.tna.tree import Node, arguments_of, read_tree, type_name, unsupported
from netfold_switch.tna.variables import Variables

_SECTIONS = "parsers pipelines deparsers actions calculations counter_arrays register_arrays"
# The bits of `parser_err` that stand for the errors of P4's core library.
_ERRORS = {
    "NoMatch": NO_MATCH,
    "PacketTooShort": 2,
    "ParserInvalidArgument": 2,
    "ParserTimeout": 16,
}


def translate(tree: bytes) -> Json:
    declarations = read_tree(tree).objects
    named = {node.name: node for node in declarations if hasattr(node, "name")}
    externs = {name: node for name, node in named.items() if node.kind == "Declaration_Instance"}
    variables = Variables(declarations)
    variables.add(*PIPE_FIELD, bits=2)
    intrinsic = {
        name: variables.declare(name, node)
        for name, node in variables.types.items()
        if "_intrinsic_metadata_" in name
    }
    program: Json = {"architecture": "tna", "version": TNA_FORMAT_VERSION}
    program |= {section: [] for section in _SECTIONS.split()} | {"errors": list(_ERRORS.items())}
    blocks = _blocks(named)
    for gress, (parser, control, deparser) in (("ingress", blocks[:3]), ("egress", blocks[3:])):
        names = ("hdr", "meta") if gress == "ingress" else ("eg_hdr", "eg_meta")
        parameters = control.type.applyParams.parameters
        own = [variables.declare(n, p.type) for n, p in zip(names, parameters, strict=False)]
        parsing = ParserTranslator(variables, externs | _arguments(parser, own, intrinsic), program)
        matching, emitting = (
            ControlTranslator(variables, externs | _arguments(block, own, intrinsic), program)
            for block in (control, deparser)
        )
        program["parsers"].append(parsing.parser(gress, parser))
        program["pipelines"].append(matching.control(gress, control))
        program["pipelines"].append(emitting.control(f"{gress}_deparser", deparser))
        program["deparsers"].append({"name": f"{gress}_deparser", "order": emitting.emitted})
        program[f"{gress}_reads_parser_err"] = "parser_err" in matching.members_used
    return program | variables.sections()


def _blocks(named: dict[str, Node]) -> list[Node]:
    """Returns the parser, the control and the deparser of ingress, and then those of egress."""
    pipelines = arguments_of(main := named["main"])
    if type_name(main.type) != "Switch" or len(pipelines) != 1:
        raise unsupported("any package but a Switch of one Pipeline", main)

    def instance(node: Node) -> Node:
        return named[node.path.name] if node.kind == "PathExpression" else node

    made = map(instance, arguments_of(instance(pipelines[0])))
    return [named[type_name(getattr(each, "constructedType", each.type))] for each in made]


def _arguments(block: Node, own: list[Node], intrinsic: dict[str, Node]) -> dict[str, Node]:
    """Binds a block's parameters. The user's two go by position, and the others by type."""
    bound, unbound = {}, iter(own)
    for parameter in block.type.applyParams.parameters:
        kind = type_name(parameter.type)
        if kind in ("packet_in", "packet_out"):
            bound[parameter.name] = parameter
        else:
            bound[parameter.name] = intrinsic.get(kind) or next(unbound)
    return bound
