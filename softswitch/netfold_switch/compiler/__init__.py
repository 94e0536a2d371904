"""Compiles p4c's BMv2 JSON to two functions of machine code, as native/pipeline.h declares them.

The JSON is described in docs/JSON_format.md of p4lang/behavioral-model.
"""
