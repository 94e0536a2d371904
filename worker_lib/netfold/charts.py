"""The look of every chart: matplotlib, sized and coloured for a paper, with text kept as text."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from netfold.errors import InputError
from netfold.files import write_file
from netfold.svg import colour

_MARKERS = "osD^vPX*"
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "netfold",
    "text.parse_math": False,  # a job may have a $ in its name
}
_FORMATS = ("svg", "png", "pdf")


def look(index: int) -> dict[str, Any]:
    """A series' colour, and a marker that tells it apart in print."""
    return {"color": colour(index), "marker": _MARKERS[index % len(_MARKERS)]}


@contextmanager
def figure(width_in: float, height_in: float) -> Iterator[Figure]:
    """Render it before leaving the context."""
    with matplotlib.rc_context(_STYLE):
        yield Figure((width_in, height_in), layout="constrained")


def render(chart: Figure, kind: str = "svg") -> bytes:
    output = io.BytesIO()
    bare: Any = {"Date": None, "Creator": None, "Format": None, "Type": None}
    chart.savefig(output, format=kind, dpi=200, metadata=bare if kind == "svg" else None)
    return output.getvalue()


def format_of(path: Path) -> str:
    if (kind := path.suffix.lower().lstrip(".")) not in _FORMATS:
        raise InputError(f"{path}: a chart's name ends in .svg, .png or .pdf")
    return kind


def save(chart: Figure, path: Path) -> None:
    write_file(path, render(chart, format_of(path)))
