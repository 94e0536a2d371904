"""A small convolutional network. `netfold profile` takes any function like `build`."""

import torch
from torch import nn


def build():
    """The model, and the inputs of one micro-batch."""
    torch.manual_seed(0)
    model = nn.Sequential(
        *convolution(3, 32),
        *convolution(32, 64),
        *convolution(64, 64),
        nn.Flatten(),
        nn.Linear(64 * 4 * 4, 1024),
        nn.ReLU(),
        nn.Linear(1024, 10),
    )
    return model, (torch.randn(8, 3, 32, 32),)


def convolution(channels_in, channels_out):
    return (
        nn.Conv2d(channels_in, channels_out, 3, padding=1),
        nn.BatchNorm2d(channels_out),
        nn.ReLU(),
        nn.MaxPool2d(2),
    )
