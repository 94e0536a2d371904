"""A small transformer that predicts the next byte, and some real text for it."""

from pydoc_data.topics import topics

import torch
from torch import nn

_BYTES = 256


class Transformer(nn.Module):
    def __init__(self, width: int = 96, layers: int = 2, context: int = 48) -> None:
        super().__init__()
        self.context = context
        self.bytes = nn.Embedding(_BYTES, width)
        self.places = nn.Embedding(context, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, _BYTES))

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        hidden = self.bytes(text) + self.places.weight[: text.shape[1]]
        mask = nn.Transformer.generate_square_subsequent_mask(text.shape[1])
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        logits: torch.Tensor = self.head(hidden)
        return logits


def training_text() -> torch.Tensor:
    """The language reference, as Python's `help` has it."""
    return torch.frombuffer(bytearray("\n".join(topics.values()).encode()), dtype=torch.uint8)


def sample(
    text: torch.Tensor, count: int, length: int, draws: torch.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    starts = torch.randint(len(text) - length - 1, (count, 1), generator=draws)
    passages = text[starts + torch.arange(length + 1)].long()
    return passages[:, :-1], passages[:, 1:]
