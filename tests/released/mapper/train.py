"""A script as one was written for release b0b657b. Each rank checks its own gradients."""

import sys

import torch
import torch.distributed as dist
from model import build

from netfold.torch.pipeline import Pipeline

dist.init_process_group("netfold")
pipeline = Pipeline(build()[0], sys.argv[1], torch.nn.functional.mse_loss)
inputs, target = torch.randn(pipeline.plan.batch_size, 8), torch.randn(pipeline.plan.batch_size, 4)
loss = pipeline.step(inputs, target=target)

alone, _ = build()
(expected := torch.nn.functional.mse_loss(alone(inputs), target)).backward()
torch.testing.assert_close(loss, expected.item(), rtol=1e-5, atol=0)
for name, parameter in pipeline.module.named_parameters():
    torch.testing.assert_close(parameter.grad, alone.get_parameter(name).grad)
    print(name)
dist.destroy_process_group()
