"""Finds the public data sets, which are not part of the repository."""

import os
from pathlib import Path

import pytest


def public_data(name):
    if not (folder := os.environ.get("NETFOLD_DATA")):
        pytest.skip(f"set NETFOLD_DATA to the folder that holds {name}")
    return Path(folder) / name
