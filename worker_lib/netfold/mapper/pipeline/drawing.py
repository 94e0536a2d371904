"""Draws a plan as an SVG picture: its stages, its devices and the timeline of a step."""

from collections import defaultdict
from typing import NamedTuple

from matplotlib.axes import Axes

from netfold import figures
from netfold.figures import INK, MUTED, colour, xml_safe
from netfold.mapper.pipeline.plan import Plan
from netfold.mapper.pipeline.planning import PipelineResult
from netfold.mapper.pipeline.simulation import StepTimeline
from netfold.units import format_duration, format_size

_WIDTH_IN, _ROW_IN = 10, 0.24
_TITLE_ROWS = 3  # the height of a panel's title and axis
_DEVICE_COLUMNS = 18
_MAX_VECTOR_SPANS = 20_000  # a longer timeline is embedded as an image
_MIN_NUMBERED_SPAN = 0.011  # as a share of the step, for each digit of the number


class _Rank(NamedTuple):
    rank: int
    device: str
    stage: int
    replica: int


class _HostBox(NamedTuple):
    column: int
    host: str
    ranks: list[_Rank]


def draw_plan(planned: PipelineResult) -> str:
    """Returns a picture of the result of `plan_pipeline` as SVG text.

    A plan on a graph's own devices has no timeline, so its picture shows the stages alone.
    """
    plan, timeline = planned.plan, planned.timeline
    device_rows = _device_rows(plan) if timeline else []
    rows = [len(plan.stages)]
    if timeline:
        rows += [2 * len(device_rows), len(plan.stages)]
    with figures.figure(_WIDTH_IN, _ROW_IN * (sum(rows) + _TITLE_ROWS * len(rows))) as chart:
        panels = chart.subplots(len(rows), squeeze=False, height_ratios=rows)[:, 0]
        _draw_loads(panels[0], plan)
        if timeline:
            _draw_devices(panels[1], device_rows)
            _draw_timeline(panels[2], plan, timeline)
        return figures.svg_text(chart)


def _one_row_for_each_stage(axes: Axes, plan: Plan) -> None:
    count = len(plan.stages)
    axes.set_yticks(range(count), [f"stage {index}" for index in range(count)])
    axes.set_ylim(count - 0.5, -0.5)
    axes.xaxis.set_major_formatter(figures.duration_formatter())
    axes.grid(visible=False)


def _draw_loads(axes: Axes, plan: Plan) -> None:
    axes.set_title(f"{figures.title_safe(plan.graph)}: load of each stage")
    for index, stage in enumerate(plan.stages):
        load_s = stage.load / 1e3
        bar = axes.broken_barh([(0, load_s)], (index - 0.4, 0.8), facecolor=colour(index))
        figures.add_tooltips(bar, [f"{stage.nodes[0]} to {stage.nodes[-1]}"])
        facts = [format_duration(load_s), f"{len(stage.nodes)} nodes"]
        facts.append(format_size(stage.memory_bytes))
        facts.append(f"{stage.slots} slots" if plan.schedule else xml_safe(stage.devices[0]))
        axes.text(
            load_s + 0.015 * plan.max_load / 1e3, index, ", ".join(facts), color=MUTED, va="center"
        )
    axes.set_xlim(0, 1.6 * plan.max_load / 1e3 or 1)
    _one_row_for_each_stage(axes, plan)


def _device_rows(plan: Plan) -> list[list[_HostBox]]:
    """Wraps the hosts into rows, as words are wrapped into lines."""
    ranks = sorted(
        _Rank(stage.ranks[replica], device, index, replica)
        for index, stage in enumerate(plan.stages)
        for replica, device in enumerate(stage.devices)
    )
    by_host = defaultdict(list)
    for rank in ranks:
        by_host[rank.device.partition("/")[0]].append(rank)
    rows: list[list[_HostBox]] = []
    column = _DEVICE_COLUMNS
    for host, held in by_host.items():
        for first in range(0, len(held), _DEVICE_COLUMNS):
            part = held[first : first + _DEVICE_COLUMNS]
            width = max(len(part), len(host) // 7 + 1)  # a column holds about six characters
            if column + width > _DEVICE_COLUMNS:
                rows.append([])
                column = 0
            rows[-1].append(_HostBox(column, host, part))
            column += width
    return rows


def _draw_devices(axes: Axes, rows: list[list[_HostBox]]) -> None:
    axes.set_title("Devices, by host (stage.replica)")
    for row, hosts in enumerate(rows):
        for column, host, ranks in hosts:
            axes.text(column, row + 0.4, xml_safe(host), size=8)
            width = 1 - 0.15 / len(ranks)  # which leaves a gap before the next host
            lefts = [column + index * width for index in range(len(ranks))]
            cells = axes.broken_barh(
                [(left, width) for left in lefts],
                (row + 0.5, 0.45),
                facecolors=[colour(rank.stage) for rank in ranks],
                edgecolor="white",
            )
            figures.add_tooltips(cells, (f"{each.device}: rank {each.rank}" for each in ranks))
            for left, rank in zip(lefts, ranks, strict=True):
                label = f"{rank.stage}.{rank.replica}"
                axes.text(left + width / 2, row + 0.83, label, color="white", size=8, ha="center")
    axes.set(xlim=(0, _DEVICE_COLUMNS), ylim=(len(rows), 0))
    axes.set_axis_off()


def _draw_timeline(axes: Axes, plan: Plan, timeline: StepTimeline) -> None:
    axes.set_title(f"One step under {plan.schedule}, simulated")
    axes.set_title(
        "pale: forward, solid: backward, hatched: weights, black: sums", loc="right", color=MUTED
    )
    is_long = len(timeline.spans) > _MAX_VECTOR_SPANS
    bars = defaultdict(list)
    for stage, activity, micro_batch, start_s, end_s in timeline.spans:
        duration_s, label = end_s - start_s, str(micro_batch)
        gap_s = min(duration_s / 5, timeline.step_time_s / 1000)
        bars[stage, activity].append((start_s, duration_s - gap_s))
        min_duration_s = _MIN_NUMBERED_SPAN * len(label) * timeline.step_time_s
        if activity in ("forward", "backward") and duration_s > min_duration_s:
            ink = INK if activity == "forward" else "white"
            middle_s = start_s + duration_s / 2
            axes.text(middle_s, stage, label, color=ink, size=7, ha="center", va="center")
    for (stage, activity), spans in bars.items():
        axes.broken_barh(
            spans,
            (stage - 0.4, 0.8),
            facecolor=INK if activity == "sum" else colour(stage),
            alpha=0.4 if activity == "forward" else 1,
            hatch="////" if activity == "weights" else None,
            rasterized=is_long,
        )
    axes.set_xlim(0, timeline.step_time_s or 1)
    _one_row_for_each_stage(axes, plan)
