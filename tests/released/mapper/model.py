"""The model of the graph and the plan beside this file, which release b0b657b wrote."""

import torch
from torch import nn


def build():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 32), nn.Linear(32, 4))
    return model, (torch.ones(2, 8),)
