"""A plan as an SVG picture: its stages, its devices and the timeline of a step."""

from collections import defaultdict

from netfold.mapper.pipeline.plan import Plan
from netfold.mapper.pipeline.planning import Planned
from netfold.mapper.pipeline.simulation import Timeline
from netfold.svg import FAINT, INK, MUTED, Canvas, colour, text_width
from netfold.units import format_duration, format_size

_WIDTH, _MARGIN, _LEFT, _ROW = 960, 24, 96, 22
_SPAN = _WIDTH - _LEFT - _MARGIN


def draw_plan(planned: Planned) -> str:
    canvas = Canvas()
    y = _draw_stages(canvas, planned.plan, 32)
    if planned.timeline:
        y = _draw_devices(canvas, planned.plan, y + 36)
        y = _draw_timeline(canvas, planned.plan, planned.timeline, y + 36)
    return canvas.render(_WIDTH, y + _MARGIN)


def _draw_stages(canvas: Canvas, plan: Plan, y: float) -> float:
    canvas.heading(_MARGIN, y, f"{plan.graph}: load of each stage")
    for index, stage in enumerate(plan.stages):
        y += _ROW
        width = 0.5 * _SPAN * stage.load / (plan.max_load or 1)
        canvas.text(_MARGIN, y + 4, f"stage {index}")
        tip = f"{stage.nodes[0]} to {stage.nodes[-1]}"
        canvas.rect(_LEFT, y - 8, width, 16, tip, fill=colour(index))
        facts = [format_duration(stage.load / 1e3), f"{len(stage.nodes)} nodes"]
        facts.append(format_size(stage.memory_bytes))
        facts.append(f"{stage.slots} slots" if plan.schedule else stage.devices[0])
        canvas.text(_LEFT + width + 8, y + 4, ", ".join(facts), fill=MUTED)
    return y + 8


def _draw_devices(canvas: Canvas, plan: Plan, y: float) -> float:
    canvas.heading(_MARGIN, y, "Devices, by host (stage.replica)")
    hosts = defaultdict(list)
    seats = [
        (stage.ranks[replica], device, index, replica)
        for index, stage in enumerate(plan.stages)
        for replica, device in enumerate(stage.devices)
    ]
    for rank, device, index, replica in sorted(seats):
        hosts[device.partition("/")[0]].append((f"{device}: rank {rank}", index, replica))
    cell = 10 + text_width(f"{len(plan.stages) - 1}.{plan.replicas - 1}", 11)
    columns = int((_WIDTH - 2 * _MARGIN - 8) // cell)
    x, y, height = float(_MARGIN), y + 12, 0.0
    for host, held in hosts.items():
        width = max(cell * min(len(held), columns), text_width(host) + 4) + 8
        if x + width > _WIDTH - _MARGIN:
            x, y, height = _MARGIN, y + height + 8, 0.0
        own_height = 22 + _ROW * -(-len(held) // columns)
        canvas.rect(x, y, width, own_height, rx=4, fill="none", stroke=FAINT)
        canvas.text(x + 5, y + 14, host)
        for place, (tip, stage, replica) in enumerate(held):
            left, top = x + 5 + cell * (place % columns), y + 20 + _ROW * (place // columns)
            canvas.rect(left, top, cell - 2, 19, tip, fill=colour(stage))
            label = f"{stage}.{replica}"
            canvas.text(left + cell / 2 - 1, top + 14, label, "middle", fill="white", font_size=11)
        x, height = x + width + 8, max(height, own_height)
    return y + height


def _draw_timeline(canvas: Canvas, plan: Plan, timeline: Timeline, y: float) -> float:
    canvas.heading(_MARGIN, y, f"One step under {plan.schedule}, simulated")
    legend = "pale: forward, solid: backward, black: all-reduce"
    canvas.text(_WIDTH - _MARGIN, y, legend, "end", fill=MUTED)
    scale = _SPAN / (timeline.step_time_s or 1)
    for stage in range(len(plan.stages)):
        canvas.text(_MARGIN, y + 26 + stage * _ROW, f"stage {stage}")
    for stage, activity, micro_batch, start_s, end_s in timeline.spans:
        x, top, width = _LEFT + start_s * scale, y + 12 + stage * _ROW, (end_s - start_s) * scale
        fill = INK if activity == "sum" else colour(stage)
        opacity = 0.4 if activity == "forward" else 1
        canvas.rect(x, top, width - min(0.8, width / 5), _ROW - 3, fill=fill, opacity=opacity)
        if activity != "sum" and width > text_width(str(micro_batch), 10) + 3:
            ink = INK if activity == "forward" else "white"
            canvas.text(x + width / 2, top + 13, str(micro_batch), "middle", fill=ink, font_size=10)
    y += 16 + len(plan.stages) * _ROW
    canvas.time_axis(_LEFT, y, _SPAN, timeline.step_time_s)
    return y + 16
