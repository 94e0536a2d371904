"""Small models with what makes real ones hard to cut."""

import torch
from torch import nn

torch.set_num_threads(1)  # on tensors this small, more threads only spin


class Tangle(nn.Module):
    """A tied weight, batch norm, an operator with two results, a mask, a write through a view,
    a skip over most of the model, a frozen layer and a dict of outputs."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 16)
        self.wide = nn.Linear(16, 32)
        self.norm = nn.BatchNorm1d(6)
        self.frozen = nn.Linear(16, 16).requires_grad_(False)
        self.layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))
        self.head = nn.Linear(16, 20, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        embedded = self.embedding(tokens)
        gate, value = self.wide(embedded).chunk(2, dim=-1)
        hidden = self.frozen(self.norm(gate.sigmoid() * value))
        hidden[:, 0] += torch.arange(16) / 16
        for layer in self.layers:
            hidden = layer(hidden).tanh()
        hidden = (hidden + embedded).masked_fill((tokens == 0)[..., None], 0)
        return {"logits": self.head(hidden), "gate": gate}


def tangle():
    torch.manual_seed(0)
    return Tangle(), (torch.randint(20, (2, 6)),)


def tangle_loss(output, target):
    return nn.functional.cross_entropy(output["logits"].flatten(0, 1), target.flatten())


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 33), nn.Linear(33, 16)
        self.gain = nn.Parameter(torch.tensor(0.5))

    def reset_parameters(self):
        nn.init.constant_(self.gain, 0.5)

    def forward(self, hidden, bias):
        return hidden + self.gain * self.down(self.up(self.norm(hidden) + bias).tanh())


class Stack(nn.Module):
    """Layers with a scalar weight and rows that do not divide evenly, between a tied embedding and
    head. A bias is made from weights alone, as T5's is, and one weight is never used."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 16)
        self.layers = nn.ModuleList(Layer() for _ in range(8))
        self.positions, self.unused = nn.Embedding(6, 16), nn.Linear(2, 2)
        self.head = nn.Linear(16, 20, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        hidden, bias = self.embedding(tokens), 0
        for index, layer in enumerate(self.layers):
            if index == 3:
                bias = self.positions(torch.arange(6))
            hidden = layer(hidden, bias)
        # Only eval mode changes the result, so that a test can tell the modes apart.
        return {"logits": self.head(hidden) / (4 if self.training else 5)}


def stack():
    torch.manual_seed(0)
    return Stack(), (torch.randint(20, (2, 6)),)
