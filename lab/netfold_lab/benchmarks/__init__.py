"""Benchmarks. Each reports netfold beside a peer that it measured in the same run."""
