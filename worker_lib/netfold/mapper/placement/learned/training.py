"""REINFORCE on latency."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from netfold.mapper.placement.learned.chains import merge_chains
from netfold.mapper.placement.learned.features import describe
from netfold.mapper.placement.learned.policy import Policy
from netfold.mapper.placement.learned.rollout import Sampler
from netfold.mapper.placement.tally import Tally


@dataclass(frozen=True, slots=True)
class Recipe:
    batch: int = 16
    learning_rate: float = 0.003
    exploration: float = 0.02  # the weight of entropy at first; it falls to nothing
    with_groups: bool = True
    with_structure: bool = True


def new_policy(seed: int) -> Policy:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Policy()


def train(policy: Policy, tally: Tally, evaluations: int, seed: int, recipe: Recipe) -> None:
    chains = merge_chains(tally.problem)
    features = describe(tally.problem, chains, recipe.with_structure)
    sampler = Sampler(tally.problem, chains, features, recipe.with_groups, seed)
    optimizer = torch.optim.Adam(policy.parameters(), recipe.learning_rate)
    with _one_thread(), torch.enable_grad():
        while (left := evaluations - tally.evaluations) > 0:
            rollout = sampler.draw(policy, min(left, recipe.batch))
            placements = rollout.devices[:, chains.chain_of].tolist()
            latencies_s = np.array([tally.evaluate(devices) for devices in placements])
            tally.medians.append((tally.evaluations, float(np.median(latencies_s))))
            gain = (_advantages(latencies_s) * rollout.log_probability).mean()
            bonus = recipe.exploration * left / evaluations * rollout.entropy * len(chains) ** 0.5
            optimizer.zero_grad()
            (-gain - bonus).backward()
            torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
            optimizer.step()


def _advantages(latencies_s: np.ndarray) -> torch.Tensor:
    """By rank within the batch, so that neither a graph's scale nor a dead end sways a step."""
    wins = (latencies_s[:, None] < latencies_s).mean(axis=1)
    losses = (latencies_s[:, None] > latencies_s).mean(axis=1)
    return torch.tensor(wins - losses, dtype=torch.float32)


@contextmanager
def _one_thread() -> Iterator[None]:
    """The networks are too small to gain from more, and sums in one order make a seed repeat."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
