"""What every command that reports shares: `--json`, and tables that interpret no markup."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from netfold.units import format_size

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
_MIN_NAME_WIDTH, _MIN_REASON_WIDTH = 12, 30


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def format_step_bytes(step_bytes: float | None) -> str:
    from netfold.collective.control.messages import NO_GAIN_STEP_BYTES

    if not step_bytes:
        return ""
    return "none" if step_bytes <= NO_GAIN_STEP_BYTES else format_size(step_bytes)


def printable(text: object) -> str:
    """Escapes control characters, which a user's name may hold and a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def print_with_reasons(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table whose last column is a sentence, so that it can be read in any terminal.

    Long cells are shortened, and then columns whose names end with `?` are left out, from the
    right. The sentence wraps beside the rest, or else below it. Output to a pipe is left whole. A
    column whose name starts with `>` is aligned to the right. It avoids rich, which is slow.
    """
    lines = [[name.strip(">?") for name in columns], *([*map(printable, row)] for row in rows)]
    widths = {n: max(len(line[n]) for line in lines) for n in range(len(columns) - 1)}
    screen = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize

    def room() -> int:
        return screen - sum(width + 2 for width in widths.values())

    while room() < _MIN_REASON_WIDTH and max(widths.values()) > max(_MIN_NAME_WIDTH, screen // 5):
        widths[max(widths, key=widths.__getitem__)] -= 1
    for index in reversed(list(widths)):
        if room() < _MIN_REASON_WIDTH and columns[index].endswith("?"):
            del widths[index]
    for line in lines:
        start = "".join(_fit(line[n], width, columns[n][0] == ">") for n, width in widths.items())
        if room() >= _MIN_REASON_WIDTH:
            text = textwrap.wrap(line[-1], room()) or [""]
            print((start + f"\n{' ' * len(start)}".join(text)).rstrip())
        else:
            below = [] if line is lines[0] else textwrap.wrap(line[-1], max(1, screen - 4))
            print(start.rstrip(), *below, sep="\n    ")


def _fit(cell: str, width: int, to_right: bool) -> str:
    cell = cell if len(cell) <= width else cell[: width - 1] + "…"
    return (cell.rjust(width) if to_right else cell.ljust(width)) + "  "


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table. A column whose name starts with `>` is aligned to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        justify_right = column.startswith(">")
        table.add_column(
            column.lstrip(">"), justify="right" if justify_right else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if console.is_terminal:
        console.print(table)
        return
    console.width = 1000  # Output to a pipe is not wrapped.
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
