"""Attention for exported models, whose masks would otherwise cost memory in every layer."""

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

_additive_masks = WeakIdKeyDictionary()


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: Any = None,
    *args: Any,
    **kwargs: Any,
) -> torch.Tensor:
    """Is torch's, but the layers share one additive form of a boolean mask.

    A model that is exported builds a mask even where it needs none, and torch would make and save a
    float copy of it for each call. The name is torch's too, so a program's fingerprint stays.
    """
    mask = kwargs.pop("attn_mask", mask)
    if mask is not None and mask.dtype == torch.bool:
        if mask not in _additive_masks or _additive_masks[mask].dtype != query.dtype:
            distinct = mask[tuple(slice(None if stride else 1) for stride in mask.stride())]
            additive = torch.zeros_like(distinct, dtype=query.dtype).masked_fill(
                ~distinct, -torch.inf
            )
            _additive_masks[mask] = additive.expand(mask.shape)
        mask = _additive_masks[mask]
    return torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, *args, **kwargs
    )


def forget_masks() -> None:
    """Call this before each forward pass, since a stage receives new masks into the old tensors."""
    _additive_masks.clear()
