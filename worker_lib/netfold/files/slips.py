"""Names the slip behind a syntax error, where the parser only says what it expected."""

import re

_SLIPS = {
    r"^\s*```": "remove the ``` lines that came with the copied text",
    "\N{NO-BREAK SPACE}": "a no-break space stands where a plain one should",
    "[\u2018\u2019\u201c\u201d]": "use straight quotes, not curly ones",
    r"^ *\t": "indent with spaces, not tabs",
}


def yaml_hint(text: str, line: int) -> str:
    return _hint(_SLIPS, text.split("\n")[max(0, line - 2) : line])


def json_hint(text: str, position: int) -> str:
    before, after = text[:position].rstrip(), text[position : position + 3]
    if before.endswith(",") and after.startswith(("]", "}")):
        return "; remove the comma after the last item"
    return _hint(_SLIPS | {r"^(//|/\*|#)": "JSON has no comments"}, [after])


def _hint(slips: dict[str, str], lines: list[str]) -> str:
    found = (hint for line in lines[::-1] for slip, hint in slips.items() if re.search(slip, line))
    return next((f"; {hint}" for hint in found), "")
