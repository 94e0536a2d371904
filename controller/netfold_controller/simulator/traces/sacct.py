"""Interprets the Slurm-specific columns of `sacct --parsable2`."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from netfold_controller.simulator.traces.table import Row

_GPUS = re.compile(r"(?:^|,)(?:gres[/:])?gpu(:[^=:,]+)?[=:](\d{1,9})(?=$|[,(])", re.IGNORECASE)
_ID = re.compile(r"(\d[\d_+]*)(?:\.(.+))?")
_PART_OF_A_GPU = re.compile(r"(?:^|,)gres/(shard|mps)(:[^=,]+)?=0*[1-9]", re.IGNORECASE)
# A job in one of these states is queued again under its id.
REQUEUING_STATES = {"requeued", "node_fail", "preempted", "resizing", "boot_fail"}

# Users write these columns, so they may hold a bar. Constraints uses it for "or".
_FREE_TEXT = re.compile(
    r"(job)?name|(admin|system)?comment|constraints|container|extra|licenses|reservation"
    r"|std(in|out|err)|submitline|wckey|workdir",
    re.IGNORECASE,
)
_TYPED = re.compile(r"[\d\-+:._T]+|[A-Z_]+( by \d+)?|Unknown|None|[\w/:.-]+=\S+")
_MAX_READINGS = 2000  # of one row


def gpus_in(tres: str) -> int:
    """Counts the GPUs in a list of resources. Slurm lists each type, and then the untyped total."""
    counts = _GPUS.findall(tres)
    untyped = [int(count) for kind, count in counts if not kind]
    return sum(untyped or [int(count) for _, count in counts])


def shares_a_gpu(tres: str) -> bool:
    return bool(_PART_OF_A_GPU.search(tres))


def are_steps(ids: Sequence[str], runs_within: Callable[[int, int], bool]) -> list[bool]:
    """Marks the ids that are job steps, such as `7.batch` and `7.0`, which use job 7's GPUs.

    A spreadsheet saves the step `7.0` as a second `7`, and pandas saves the job `7` as `7.0`. A job
    that was requeued repeats its id too. `runs_within(job, row)` takes two indices, and tells the
    two apart.
    """
    known, before, attempt, steps = set(ids), None, 0, []
    for index, match in enumerate(map(_ID.fullmatch, ids)):
        job, step = match.groups() if match else (None, None)
        is_named = step is not None and (step != "0" or job in known)
        steps.append(
            is_named or (job is not None and job == before and runs_within(attempt, index))
        )
        before = None if is_named and job != before else job
        attempt = attempt if steps[-1] else index
    return steps


def rejoin_free_text(header: Sequence[str], rows: list[Row], read: Collection[int]) -> list[Row]:
    """Mends the rows that a bar in a name or a comment has split, since sacct quotes nothing.

    It takes the reading whose other cells look most like their columns. A row stays as it is if
    two such readings differ in a column that is `read`.
    """
    free = [index for index, heading in enumerate(header) if _FREE_TEXT.fullmatch(heading)]
    others = [index for index in range(len(header)) if index not in free]
    whole = [row.cells for row in rows if len(row.cells) == len(header)]
    if not free or len(whole) == len(rows):
        return rows
    seen = {index: {cells[index] for cells in whole} for index in others}
    last_of_neighbours = [index for index in free if index + 1 not in free]

    def likeness(cells: Sequence[str]) -> int:
        return sum((cells[i] in seen[i]) + bool(_TYPED.fullmatch(cells[i][:200])) for i in others)

    def mended(row: Row) -> Row:
        if (bars := len(row.cells) - len(header)) <= 0:
            return row
        if math.comb(bars + len(last_of_neighbours) - 1, bars) > _MAX_READINGS:
            return row
        holders = itertools.combinations_with_replacement(last_of_neighbours, bars)
        readings = [_joined(row.cells, Counter(each), len(header)) for each in holders]
        best = max(map(likeness, readings))
        likeliest = [cells for cells in readings if likeness(cells) == best]
        meanings = {tuple(cells[index] for index in read) for cells in likeliest}
        return Row(row.line, likeliest[0]) if len(meanings) == 1 else row

    return list(map(mended, rows))


def _joined(pieces: Sequence[str], bars: Counter[int], columns: int) -> list[str]:
    rest = iter(pieces)
    return ["|".join(itertools.islice(rest, 1 + bars[index])) for index in range(columns)]
