"""A v1model switch that runs p4c's BMv2 JSON as machine code, under P4Runtime."""
