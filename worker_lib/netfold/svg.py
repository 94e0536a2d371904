"""A canvas for our drawings. It builds elements, never strings, so users' text stays text."""

import math
from collections.abc import Iterable
from xml.etree import ElementTree

from netfold.units import format_duration

INK = "#1f2933"
MUTED = "#6b7785"
FAINT = "#d5dbe1"
# Okabe and Ito's colours, which readers with any colour blindness can tell apart.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b8a800", "#7f7f7f")

Point = tuple[float, float]


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def text_width(text: str, size: float = 12) -> float:
    return 0.6 * size * len(text)


def ticks(low: float, high: float) -> list[float]:
    """A handful of round numbers between the two."""
    if high <= low:
        return []
    power = 10 ** math.floor(math.log10((high - low) / 8))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= (high - low) / 8)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


class Canvas:
    """Keyword arguments become attributes: `stroke_width=2` is `stroke-width="2"`."""

    def __init__(self) -> None:
        self._elements: list[ElementTree.Element] = []

    def rect(
        self, x: float, y: float, width: float, height: float, tip: str = "", **style: object
    ) -> None:
        self._add("rect", tip, x=x, y=y, width=width, height=height, **style)

    def line(self, points: Iterable[Point], tip: str = "", **style: object) -> None:
        listed = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self._add("polyline", tip, points=listed, **{"fill": "none", "stroke": MUTED} | style)

    def text(self, x: float, y: float, text: str, anchor: str = "start", **style: object) -> None:
        """`y` is the baseline."""
        element = self._add("text", "", x=x, y=y, text_anchor=anchor, **{"fill": INK} | style)
        element.text = _printable(text)

    def heading(self, x: float, y: float, text: str) -> None:
        self.text(x, y, text, font_size=14, font_weight="bold")

    def time_axis(self, x: float, y: float, width: float, duration_s: float) -> None:
        self.line([(x, y), (x + width, y)])
        for tick_s in ticks(0, duration_s):
            at = x + width * tick_s / duration_s
            self.line([(at, y), (at, y + 4)])
            self.text(at, y + 16, format_duration(tick_s), "middle", fill=MUTED, font_size=10)

    def render(self, width: float, height: float) -> str:
        size = {"width": f"{width:.0f}", "height": f"{height:.0f}"}
        font = {"font-family": "Helvetica, Arial, sans-serif", "font-size": "12"}
        frame = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {width:.0f} {height:.0f}"}
        root = ElementTree.Element("svg", frame | size | font)
        ElementTree.SubElement(root, "rect", size, fill="white")
        root.extend(self._elements)
        return ElementTree.tostring(root, encoding="unicode") + "\n"

    def _add(self, tag: str, tip: str, /, **attributes: object) -> ElementTree.Element:
        element = ElementTree.Element(tag)
        for name, value in attributes.items():
            spelt = f"{value:.2f}" if isinstance(value, float) else str(value)
            element.set(name.replace("_", "-"), spelt)
        if tip:
            ElementTree.SubElement(element, "title").text = _printable(tip)
        self._elements.append(element)
        return element


def _printable(text: str) -> str:
    """XML has no way to spell most control characters."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)
