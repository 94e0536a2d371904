"""Writes a file whole or not at all."""

import json
import os
import secrets
from pathlib import Path

from netfold.errors import InputError


def write_file(path: str | Path, content: str | bytes, *, private: bool = False) -> None:
    """A reader, or a crash, sees the old file or the new one. Only we can read a private one."""
    data = content.encode() if isinstance(content, str) else content
    try:
        if Path(path).exists() and not Path(path).is_file():
            Path(path).write_bytes(data)  # such as /dev/stdout, which must not be replaced
        else:
            _replace(Path(path).resolve(), data, 0o600 if private else 0o666)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None


def write_json(path: str | Path, value: object, *, private: bool = False) -> None:
    write_file(path, json.dumps(value, indent=2, allow_nan=False) + "\n", private=private)


def _replace(path: Path, data: bytes, mode: int) -> None:
    draft = path.with_name(f".netfold-{secrets.token_hex(8)}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
