"""The embedded switch: a v1model or Tofino target that runs a P4 program as machine code.

A controller loads a program's JSON through `p4runtime`. p4c writes that JSON for v1model, and `tna`
for Tofino. `compiler` turns it into functions, which `pipeline` holds. The C loop in `native` reads
packets from `ports`, takes them through those functions, and sends what they emit.
"""
