"""Compiles p4c's BMv2 JSON to functions of machine code, as native/packet.h declares them.

The JSON is described in docs/JSON_format.md of p4lang/behavioral-model. `v1model` and `tna` put the
parsers, controls and deparsers of their architectures together.
"""
