"""Tells a file of a form that netfold does not read from one of its own with a mistake."""

import re
from collections.abc import Sequence

from netfold.errors import InputError


def mentions_key(text: str, *keys: str) -> bool:
    """Says whether text that may not parse has one of these keys, as YAML or JSON would."""
    return bool(re.search(rf"""\b({"|".join(keys)})["'\u201d\u2019]?\s*:""", text, re.IGNORECASE))


def other_form(source: str, subject: str, forms: Sequence[str]) -> InputError:
    listed = "; ".join(forms)
    return InputError(f"{source}: this is none of the forms of {subject} that are read: {listed}")
