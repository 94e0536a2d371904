"""Draws the demo: a live picture on a terminal, and a line for each change anywhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from netfold_lab.demo.scenario import SLOTS, DemoState

_WIDTH = 48
_JOB_STYLES = {"transformer": ("T", "blue"), "second": ("2", "green"), "third": ("3", "magenta")}


def _memory_bar(state: DemoState) -> Text:
    if not state.status:
        return Text("." * _WIDTH, "dim")
    if not state.status["switches"][0]["connected"]:
        return Text(" the switch is down ".center(_WIDTH, "x"), "red")
    cells = [Text(".", "dim")] * _WIDTH
    for lease in state.status["leases"]:
        letter, colour = _JOB_STYLES[lease["job"]]
        first, end = (
            _WIDTH * slot // SLOTS for slot in (lease["base"], lease["base"] + lease["slots"])
        )
        cells[first:end] = [Text(letter, f"white on {colour}")] * (end - first)
    return Text().join(cells)


def _path_bar(state: DemoState) -> Text:
    line = Text()
    for cell in range(_WIDTH):
        first, last = cell * state.steps // _WIDTH, (cell + 1) * state.steps // _WIDTH
        used_switch = state.used_switch[first : last + 1]
        if not used_switch:
            line.append(".", "dim")
        elif all(used_switch):
            line.append("=", "blue")
        else:
            line.append("o", "yellow")
    return line


def _holders(state: DemoState) -> str:
    return ", ".join(f"{lease['job']} {lease['slots']}" for lease in state.status.get("leases", []))


def _loans(state: DemoState) -> str:
    borrowers = " and ".join(loan["job"] for loan in state.status.get("loans", []))
    return f"lent to {borrowers}" if borrowers and state.status["switches"][0]["connected"] else ""


def _picture(state: DemoState) -> Group:
    loss = f", loss {state.loss:.3f}" if state.losses and not state.weights else ""
    return Group(
        Text(f"{state.phase}: step {state.step} of {state.steps}{loss}\n", "bold"),
        Text.assemble("path   ", _path_bar(state), ("  = switch  o ring", "dim")),
        Text.assemble("slots  ", _memory_bar(state)),
        Text(f"       {_holders(state)}  {_loans(state)}\n", "dim"),
        *map(Text, state.events),
    )


@contextmanager
def demo_view(to_stderr: bool) -> Iterator[Callable[[DemoState], None]]:
    """Yields the function that shows a new state."""
    console = Console(stderr=to_stderr, highlight=False)
    if console.is_terminal:
        with Live(console=console, refresh_per_second=5) as live:
            yield lambda state: live.update(_picture(state))
        return
    printed: set[str] = set()
    last = ""

    def print_changes(state: DemoState) -> None:
        nonlocal last
        for line in (state.phase, *state.events):
            if line not in printed:
                printed.add(line)
                console.out(line)
        if state.used_switch and not state.weights:
            path = "switch" if state.used_switch[-1] else "ring"
            bars = f"{path:6}  [{_memory_bar(state).plain}]  {_loans(state)}".rstrip()
            if bars != last or state.step % 50 == 0:
                console.out(f"step {state.step:>4}  loss {state.loss:.3f}  {bars}")
            last = bars

    yield print_changes
