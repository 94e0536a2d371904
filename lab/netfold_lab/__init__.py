"""Fabrics, faults, experiments, benchmarks and the demo."""
