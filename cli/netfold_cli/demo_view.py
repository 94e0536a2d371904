"""Draws the demo: a live picture on a terminal, and a line for each change anywhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from netfold_lab.demo.story import SLOTS, Scene

_WIDTH = 48
_LOOKS = {"transformer": ("T", "blue"), "second": ("2", "green"), "third": ("3", "magenta")}


def _memory(scene: Scene) -> Text:
    if not scene.status:
        return Text("." * _WIDTH, "dim")
    if not scene.status["switches"][0]["connected"]:
        return Text(" the switch is down ".center(_WIDTH, "x"), "red")
    cells = [Text(".", "dim")] * _WIDTH
    for lease in scene.status["leases"]:
        letter, colour = _LOOKS[lease["job"]]
        first, end = (
            _WIDTH * slot // SLOTS for slot in (lease["base"], lease["base"] + lease["slots"])
        )
        cells[first:end] = [Text(letter, f"white on {colour}")] * (end - first)
    return Text().join(cells)


def _paths(scene: Scene) -> Text:
    line = Text()
    for cell in range(_WIDTH):
        steps = scene.paths[cell * scene.steps // _WIDTH : (cell + 1) * scene.steps // _WIDTH + 1]
        line.append(
            *((".", "dim") if not steps else ("=", "blue") if all(steps) else ("o", "yellow"))
        )
    return line


def _holders(scene: Scene) -> str:
    return ", ".join(f"{lease['job']} {lease['slots']}" for lease in scene.status.get("leases", []))


def _picture(scene: Scene) -> Group:
    loss = f", loss {scene.loss:.3f}" if scene.losses and not scene.weights else ""
    return Group(
        Text(f"{scene.phase}: step {scene.step} of {scene.steps}{loss}\n", "bold"),
        Text.assemble("path   ", _paths(scene), ("  = switch  o ring", "dim")),
        Text.assemble("slots  ", _memory(scene)),
        Text(f"       {_holders(scene)}\n", "dim"),
        *map(Text, scene.events),
    )


@contextmanager
def demo_view(to_stderr: bool) -> Iterator[Callable[[Scene], None]]:
    console = Console(stderr=to_stderr, highlight=False)
    if console.is_terminal:
        with Live(console=console, refresh_per_second=5) as live:
            yield lambda scene: live.update(_picture(scene))
        return
    said: set[str] = set()
    last = ""

    def print_changes(scene: Scene) -> None:
        nonlocal last
        for line in (scene.phase, *scene.events):
            if line not in said:
                said.add(line)
                console.out(line)
        if scene.paths and not scene.weights:
            state = f"{'switch' if scene.paths[-1] else 'ring  '}  [{_memory(scene).plain}]"
            if state != last or scene.step % 50 == 0:
                console.out(f"step {scene.step:>4}  loss {scene.loss:.3f}  {state}")
            last = state

    yield print_changes
