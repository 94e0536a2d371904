"""The all-reduce: its number format, the switch path, the ring, and how ranks agree on them.

`member` is one rank's whole protocol, free of I/O. `progress` runs it on sockets.
"""
