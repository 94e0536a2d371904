"""Translates a Tofino program from p4c's syntax tree to the JSON that `compiler` takes.

The tree is what the Tofino compiler's front end writes with `--toJSON`. By then it has checked the
types, inlined every control and function, and folded the constants. The JSON is BMv2's, with two
parsers, two deparsers and the primitive `count_direct`. A construct that is not translated raises
UnsupportedError, which names it.
"""
