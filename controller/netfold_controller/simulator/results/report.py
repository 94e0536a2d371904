"""Draws a comparison's charts, and renders them with its tables as one HTML page."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from netfold import figures
from netfold.units import SECONDS_PER_UNIT
from netfold_controller.reports.pages import render_page
from netfold_controller.simulator.allocators import BASELINES
from netfold_controller.simulator.engine import SimulationRun
from netfold_controller.simulator.results.comparison import COLUMNS, CURVE_COLUMNS, Comparison

_POINTS = 300  # A line has this many, however many jobs there are.
_BASELINE_STYLES = {
    "ring": ("#999999", "--"),
    "shared": ("#999999", ":"),
    "unlimited": ("#000000", "--"),
}


def render_report(comparison: Comparison) -> str:
    """Returns a self-contained page with the comparison's tables, charts and notes."""

    def chart_of(draw: Callable[[Figure, Comparison], None], height_in: float) -> bytes:
        with figures.figure(9.5, height_in) as chart:
            draw(chart, comparison)
            return figures.render(chart)

    rows = len(comparison.results)
    has_misses = any(result.metrics.deadline_misses for result in comparison.results.values())
    return render_page(
        Path(__file__).with_name("report.html.jinja"),
        title=f"Memory policies on {Path(comparison.study.trace.source).name}",
        comparison=comparison,
        columns=["policy", *COLUMNS],
        curve_columns=CURVE_COLUMNS,
        times_chart=chart_of(_draw_times, 3.4),
        misses_chart=chart_of(_draw_misses, 0.9 + 0.28 * rows) if has_misses else None,
        memory_chart=chart_of(_draw_memory, 0.7 + 0.85 * rows),
        sweep_chart=chart_of(_draw_curves, 3.4) if comparison.curves else None,
    )


def _line_styles(comparison: Comparison) -> dict[str, dict[str, Any]]:
    """Policies have colours, and references have broken lines."""
    policies = [name for name in comparison.results if name not in BASELINES]
    styles = {name: (figures.colour(n), "-") for n, name in enumerate(policies)} | _BASELINE_STYLES
    return {name: {"color": styles[name][0], "ls": styles[name][1]} for name in comparison.results}


def _legend(chart: Figure, axes: Axes, comparison: Comparison) -> None:
    chart.legend(axes.get_lines(), map(_short, comparison.results), loc="outside right upper")


def _short(name: str) -> str:
    if name in BASELINES:
        return f"{name} (reference)"
    return name if len(name) <= 28 else f"…{name[-27:]}"


def _time_unit(longest_s: float) -> tuple[float, str]:
    for unit in ("days", "hours", "minutes"):
        if longest_s > 4 * SECONDS_PER_UNIT[unit]:
            return SECONDS_PER_UNIT[unit], unit
    return 1, "seconds"


def _draw_times(chart: Figure, comparison: Comparison) -> None:
    times, ratios = chart.subplots(1, 2, sharey=True)
    shares = np.linspace(0, 1, _POINTS)

    def jcts_s(run: SimulationRun) -> np.ndarray:
        return np.array([outcome.jct_s for outcome in run.outcomes if outcome.job.can_gain])

    ring_s = jcts_s(comparison.study.ring)
    unit_s, unit = _time_unit(float(np.median(ring_s)) * 4)
    for name, style in _line_styles(comparison).items():
        own_s = jcts_s(comparison.results[name].run)
        for axes, values in ((times, own_s / unit_s), (ratios, own_s / ring_s)):
            axes.plot(np.quantile(values, shares, method="inverted_cdf"), shares, **style)
    times.set(xscale="log", xlabel=f"completion time, {unit}", ylabel="jobs")
    times.xaxis.set_major_formatter("{x:g}")  # The default needs math text, which is off.
    times.xaxis.set_minor_formatter("" if ring_s.max() > 20 * ring_s.min() else "{x:g}")
    times.yaxis.set_major_formatter(PercentFormatter(1))
    ratios.set(xlabel="completion time ÷ the same job's on the ring")
    _legend(chart, times, comparison)


def _draw_misses(chart: Figure, comparison: Comparison) -> None:
    axes = chart.subplots()
    for row, (name, style) in enumerate(_line_styles(comparison).items()):
        metrics = comparison.results[name].metrics
        whole = axes.barh(row, metrics.deadline_misses, color=style["color"], alpha=0.25)
        axes.barh(row, metrics.avoidable_misses, color=style["color"])
        label = f"{metrics.avoidable_misses:,} avoidable, of {metrics.deadline_misses:,}"
        axes.bar_label(whole, [label], padding=4)
    axes.set_yticks(range(len(comparison.results)), map(_short, comparison.results))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="jobs")
    axes.margins(x=0.25)
    axes.invert_yaxis()
    axes.grid(visible=False, axis="y")


def _draw_memory(chart: Figure, comparison: Comparison) -> None:
    styles = _line_styles(comparison)
    shown = [name for name in styles if name != "ring"] or ["ring"]
    end_s = max(outcome.finish_s for outcome in comparison.study.ring.outcomes)
    edges_s, (unit_s, unit) = np.linspace(0, end_s, _POINTS + 1), _time_unit(end_s)
    capacity_mib = comparison.mib(sum(comparison.capacity.values()))
    panels = chart.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for name, axes in zip(shown, panels, strict=True):
        history = comparison.results[name].run.slots_in_use
        times_s, slots = np.array([*history, (max(end_s, history[-1][0]), 0)]).T
        area = np.concatenate([[0], np.cumsum(slots[:-1] * np.diff(times_s))])
        means_mib = comparison.mib(np.diff(np.interp(edges_s, times_s, area)) / np.diff(edges_s))
        axes.stairs(means_mib, edges_s / unit_s, fill=True, color=styles[name]["color"])
        axes.axhline(capacity_mib, color="#D55E00", linewidth=0.8)
        axes.set(title=_short(name), ylabel="MiB", xlim=(0, end_s / unit_s))
        axes.set_ylim(0, 1.1 * max(capacity_mib, means_mib.max(), comparison.mib(1)))
    panels[-1].set(xlabel=unit)


def _draw_curves(chart: Figure, comparison: Comparison) -> None:
    times, misses = chart.subplots(1, 2)
    ring_s = comparison.study.ring_metrics.mean_jct_s
    for name, style in _line_styles(comparison).items():
        points = comparison.curves[name]
        sizes_mib = [comparison.mib(point.slots) for point in points]
        times.plot(sizes_mib, [p.metrics.mean_jct_s / ring_s for p in points], marker="o", **style)
        misses.plot(sizes_mib, [p.metrics.avoidable_misses for p in points], marker="o", **style)
    times.set(xlabel="memory of a switch, MiB", ylabel="mean completion time ÷ the ring's")
    misses.set(xlabel="memory of a switch, MiB", ylabel="avoidable misses")
    misses.yaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(chart, times, comparison)
