"""One user's private state folder, where `netfold up` leaves its address and that user's token."""

import os
from pathlib import Path


def home_folder() -> Path:
    return Path(os.environ.get("NETFOLD_HOME") or "~/.netfold").expanduser()


def address_file() -> Path:
    return home_folder() / "address"


def token_file() -> Path:
    return home_folder() / "token"


def certificate_file() -> Path:
    """Of a controller that serves TLS."""
    return home_folder() / "certificate.pem"


def store_file() -> Path:
    return home_folder() / "store.sqlite"
