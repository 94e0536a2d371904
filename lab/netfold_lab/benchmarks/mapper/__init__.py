"""The figures in docs/mapper.md and docs/placement.md. Each module runs with `python -m`."""
