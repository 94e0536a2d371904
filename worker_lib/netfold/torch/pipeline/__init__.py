"""Trains a model as a plan says: `torch.distributed.pipelining` stages, summed through netfold.

`training` is the entry point. `state` gives a rank its weights, `chunks` runs its operators,
`stages` connects them, and `exchange` sums and gathers its `buckets` beside them.
"""

from netfold.torch.pipeline.training import Pipeline

__all__ = ["Pipeline"]
