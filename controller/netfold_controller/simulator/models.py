"""The gradient size and the speed of the models that traces name."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Model:
    parameters: float
    fixed_s: float  # of a step on one GPU, whatever the batch
    sample_s: float  # more, for each sample
    batch: int  # where the trace gives none

    @property
    def step_bytes(self) -> float:
        return 4 * self.parameters

    def compute_s(self, batch: float | None, workers: int) -> float:
        """The workers share one GPU's step evenly."""
        return (self.fixed_s + self.sample_s * (batch or self.batch)) / workers


# Lines fitted to the single-A100 throughputs that ElasticFlow published (Gu et al., ASPLOS 2023).
MEASURED = {
    "bert": Model(110e6, 52e-3, 1.78e-3, 64),
    "deepspeech2": Model(38e6, 37e-3, 9.2e-3, 32),
    "gpt2": Model(124e6, 30e-3, 0.84e-3, 128),
    "inception3": Model(24e6, 25e-3, 2.86e-3, 64),
    "resnet50": Model(25.6e6, 12e-3, 2.07e-3, 128),
    "vgg16": Model(138e6, 8e-3, 2.94e-3, 128),
}
# Round guesses, for the other models of the Philly traces.
GUESSED = {
    "a3c": Model(3e6, 140e-3, 0, 1),
    "cyclegan": Model(28e6, 230e-3, 0, 1),
    "lm": Model(14e6, 10e-3, 0.3e-3, 20),
    "recommendation": Model(8e6, 10e-3, 0.06e-3, 1024),
    "resnet18": Model(11e6, 25e-3, 0.25e-3, 64),
    "transformer": Model(50e6, 80e-3, 0.8e-3, 64),
}
MODELS = MEASURED | GUESSED
_OTHER_NAMES = {"inceptionv3": "inception3", "bertbase": "bert"}


def model_key(name: str) -> str:
    """`ResNet-50` is `resnet50`."""
    key = re.sub(r"[\W_]", "", name.casefold())
    return _OTHER_NAMES.get(key, key)
