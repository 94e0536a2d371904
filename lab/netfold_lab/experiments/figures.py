"""The charts of an experiment's report."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.patches import Patch, Rectangle

from netfold import figures
from netfold.figures import MUTED, colour
from netfold_lab.experiments.plan import short_key
from netfold_lab.experiments.record import JobRecord, LeaseSpan, RunRecord

_MAX_SWITCHES, _MAX_LINKS, _MAX_LABELS, _MAX_JOBS = 3, 16, 12, 32
_POINTS = 80
_SWITCH_COLOUR, _RING_COLOUR = "#1f2933", "#c5ccd3"


def _rates_bps(times_s: Sequence[float], totals: Sequence[int], step_s: float) -> tuple[Any, Any]:
    """Returns times at least `step_s` apart, and the rate between each two of them."""
    kept = [0]
    for index, at_s in enumerate(times_s):
        if at_s - times_s[kept[-1]] >= step_s:
            kept.append(index)
    if times_s[-1] > times_s[0]:
        kept[max(1, len(kept) - 1) :] = [len(times_s) - 1]
    edges = np.array(times_s)[kept]
    return edges, 8 * np.diff(np.array(totals)[kept]) / np.diff(edges)


def draw_run(record: RunRecord) -> bytes:
    """Returns an SVG of one run over time: throughput, paths, switch memory and link load."""
    switches = list(dict.fromkeys(sorted(held.switch for held in record.holdings)))[:_MAX_SWITCHES]
    busiest = sorted(record.link_bytes, key=lambda name: -record.link_bytes[name][-1][1])
    shown = [name for name in record.link_bytes if name in busiest[:_MAX_LINKS]]
    legend_height = 0.19 * len(record.jobs[:_MAX_LABELS])
    heights = [
        max(1.7, legend_height),
        0.25 + 0.16 * len(record.jobs[:_MAX_JOBS]),
        *[0.85] * len(switches),
    ]
    heights += [0.2 + 0.13 * len(shown)] if shown else []
    with figures.figure(8.5, sum(heights) + 0.3 * len(heights) + 0.5) as chart:
        rates, paths, *rest = chart.subplots(len(heights), sharex=True, height_ratios=heights)
        _draw_rates(rates, record)
        _draw_paths(paths, record.jobs[:_MAX_JOBS])
        for axes, switch in zip(rest, switches, strict=False):
            _draw_memory(axes, record, switch)
        if shown:
            _draw_links(chart, rest[-1], {name: record.link_bytes[name] for name in shown})
        for number, (at_s, _) in enumerate(record.events[:_MAX_LABELS], 1):
            for axes in (rates, paths, *rest):
                axes.axvline(at_s, color=MUTED, linewidth=0.8, linestyle="--")
            circle = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": MUTED}
            style = {"ha": "center", "va": "center", "fontsize": 7, "bbox": circle}
            rates.text(at_s, 0.93, number, transform=rates.get_xaxis_transform(), **style)
        (rest[-1] if rest else paths).set(xlabel="time (s)", xlim=(0, max(record.length_s, 0.1)))
        return figures.render(chart)


def _legend_beside(axes: Any, handles: list[Any], labels: list[str]) -> None:
    axes.legend(
        handles, labels, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, handlelength=1.2
    )


def _draw_rates(axes: Any, record: RunRecord) -> None:
    for index, job in enumerate(record.jobs):
        if len(job.counts) > 1:
            totals = [counts.switch_bytes + counts.ring_bytes for counts in job.counts]
            edges, rates = _rates_bps(
                [c.at_s for c in job.counts], totals, record.length_s / _POINTS
            )
            axes.stairs(rates / 1e6, edges, baseline=None, color=colour(index), linewidth=1.4)
    names = [job.name for job in record.jobs[:_MAX_LABELS]]
    _legend_beside(axes, [Patch(color=colour(index)) for index in range(len(names))], names)
    axes.set(title="Throughput", ylabel="Mbit/s of tensor")
    axes.set_ylim(0, axes.get_ylim()[1] * (1.2 if record.events else 1.05))


def _draw_paths(axes: Any, jobs: list[JobRecord]) -> None:
    """Each job's bar is dark to the height of the share that the switch summed."""
    for row, job in enumerate(jobs):
        edges, shares = [job.counts[0].at_s] if job.counts else [], []
        for before, after in itertools.pairwise(job.counts):
            by_switch = after.switch_bytes - before.switch_bytes
            if total := by_switch + after.ring_bytes - before.ring_bytes:
                edges.append(after.at_s)
                shares.append(by_switch / total)
        if shares:
            bottom = -row - 0.35
            bar = {"baseline": bottom, "fill": True}
            axes.stairs([bottom + 0.7], [edges[0], edges[-1]], color=_RING_COLOUR, **bar)
            axes.stairs(bottom + 0.7 * np.array(shares), edges, color=_SWITCH_COLOUR, **bar)
    axes.set_yticks([-row for row in range(len(jobs))], [job.name for job in jobs])
    axes.set(title="Path", ylim=(0.5 - len(jobs), 0.5))
    axes.grid(False)
    _legend_beside(
        axes, [Patch(color=_SWITCH_COLOUR), Patch(color=_RING_COLOUR)], ["switch", "ring"]
    )


def _draw_memory(axes: Any, record: RunRecord, switch: str) -> None:
    """A borrower is a hatched stripe across its owner's region."""
    colours = {job.name: colour(index) for index, job in enumerate(record.jobs)}

    def draw(held: LeaseSpan, bottom: float, height: float, **style: Any) -> None:
        style |= {"facecolor": colours.get(held.job, MUTED), "edgecolor": "white", "linewidth": 0.6}
        axes.add_patch(Rectangle((held.from_s, bottom), held.to_s - held.from_s, height, **style))

    for held in record.holdings:
        if held.switch == switch:
            draw(held, held.base, held.slots)
    loans = [held for held in record.loans if held.switch == switch]
    borrowers = list(dict.fromkeys(held.job for held in loans))
    for held in loans:
        height = held.slots / 2 / len(borrowers)
        draw(held, held.base + borrowers.index(held.job) * height, height, hatch="////")
    if loans:
        _legend_beside(
            axes, [Patch(facecolor=MUTED, edgecolor="white", hatch="////")], ["borrowed"]
        )
    axes.set(title=f"Memory of {switch}", ylabel="slot", ylim=(0, record.slots[switch]))
    axes.grid(False)


def _draw_links(chart: Any, axes: Any, link_bytes: dict[str, list[tuple[float, int]]]) -> None:
    rows = []
    for samples in link_bytes.values():
        times_s, totals = zip(*samples, strict=True)
        edges, rates = _rates_bps(times_s, totals, times_s[-1] / _POINTS + 1e-9)
        rows.append(rates / 1e6)
    axes.set_title("Link load")
    if len(edges) < 2:
        return
    mesh = axes.pcolormesh(
        edges, np.arange(len(rows) + 1), rows, cmap="Blues", vmin=0, rasterized=True
    )
    axes.set_yticks(np.arange(len(rows)) + 0.5, list(link_bytes), fontsize=7)
    axes.invert_yaxis()
    axes.grid(False)
    chart.colorbar(mesh, cax=axes.inset_axes((1.015, 0, 0.015, 1)), label="Mbit/s")


def draw_sweep(records: list[RunRecord]) -> bytes:
    """Returns an SVG bar chart of throughput and completion time against the first swept key.

    It has a series for each job and each combination of the other swept keys.
    """
    along, *others = records[0].swept
    ticks = list(dict.fromkeys(str(record.swept[along]) for record in records))
    series: defaultdict[str, defaultdict[str, list[dict[str, Any]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for record in records:
        for job in record.jobs:
            parts = [job.name] if len(record.jobs) > 1 or not others else []
            name = ", ".join([*parts, *(f"{short_key(key)} {record.swept[key]}" for key in others)])
            series[name][str(record.swept[along])].append(job.summary())

    measures = (
        ("rate_bps", 1e6, "Throughput", "Mbit/s of tensor"),
        ("completion_s", 1, "Completion time", "s"),
    )
    with figures.figure(8.5, 2.9) as chart:
        width = 0.8 / len(series)
        for axes, (measure, unit, title, label) in zip(chart.subplots(1, 2), measures, strict=True):
            for index, by_tick in enumerate(series.values()):
                for tick, rows in by_tick.items():
                    if values := [row[measure] / unit for row in rows if row[measure]]:
                        median = statistics.median(values)
                        spread = (
                            [[median - min(values)], [max(values) - median]] if values[1:] else None
                        )
                        x = ticks.index(tick) - 0.4 + width * (index + 0.5)
                        axes.bar(x, median, 0.92 * width, yerr=spread, color=colour(index))
            axes.set_xticks(range(len(ticks)), ticks)
            axes.set(title=title, xlabel=short_key(along), ylabel=label)
            axes.grid(axis="x", visible=False)
        _legend_beside(
            axes, [Patch(color=colour(index)) for index in range(len(series))], list(series)
        )
        return figures.render(chart)
