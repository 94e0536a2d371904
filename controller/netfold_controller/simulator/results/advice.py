"""Turns the results of a comparison into the sentences that say what to choose."""

import shlex
from collections.abc import Mapping

from netfold_controller.simulator.allocators import BASELINES
from netfold_controller.simulator.results.metrics import RunMetrics, measure
from netfold_controller.simulator.study import PolicyResult, Study

_NOTABLE = 0.01  # The model is not exact enough for a smaller change of the mean to matter.


def best_policy(results: Mapping[str, PolicyResult]) -> str | None:
    """Returns the name of the best result that is not a reference, if there is one."""
    return min(_policies(results), key=lambda name: results[name].metrics.rank, default=None)


def advise(study: Study, results: Mapping[str, PolicyResult]) -> list[str]:
    """Says which policy to choose, what that costs, and whether more memory would help."""
    if (name := best_policy(results)) is None:
        return ["References cannot run on a switch. Add a --policy to learn what to choose."]
    best, ring, policies = results[name].metrics, study.ring_metrics, _policies(results)

    def figures(metrics: RunMetrics) -> str:
        mean = f"a mean JCT of {metrics.mean_jct_s / ring.mean_jct_s:.3f} of the ring's"
        if not ring.avoidable_misses:
            return mean
        return f"{metrics.avoidable_misses:,} of the ring's {misses}, and {mean}"

    misses = f"{ring.avoidable_misses:,} avoidable miss{'es' * (ring.avoidable_misses != 1)}"
    if not _is_notably_better(best, ring):
        sentences = ["With this memory, no policy that was run is clearly better than the ring."]
    else:
        command = f"netfold policy {shlex.quote(str(results[name].choice))}"
        verb = f"Choose {name}, which has" if len(policies) > 1 else f"{name} has"
        sentences = [f"{verb} {figures(best)}. `{command}` applies it."]
    quickest = min(policies, key=lambda name: results[name].metrics.mean_jct_s)
    if (metrics := results[quickest].metrics).mean_jct_s < (1 - _NOTABLE) * best.mean_jct_s:
        sentences.append(f"If deadlines do not matter, choose {quickest}: {figures(metrics)}.")
    unlimited = measure(study.unlimited.outcomes, study.unlimited.outcomes, None)
    if _is_notably_better(unlimited, best):
        sentences.append(
            f"Unlimited memory would give {figures(unlimited)}."
            " `netfold tune --goal` finds the memory that a goal needs."
        )
    else:
        sentences.append("More memory would change little.")
    return sentences


def _policies(results: Mapping[str, PolicyResult]) -> list[str]:
    return [name for name, result in results.items() if result.choice.name not in BASELINES]


def _is_notably_better(one: RunMetrics, other: RunMetrics) -> bool:
    is_quicker = one.mean_jct_s < (1 - _NOTABLE) * other.mean_jct_s
    return is_quicker or one.avoidable_misses < other.avoidable_misses
