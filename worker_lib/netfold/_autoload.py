"""torch calls this at the end of its own import, through the `torch.backends` entry point."""

from datetime import timedelta
from typing import Any


def register() -> None:
    import torch.distributed as dist

    if dist.is_available() and "netfold" not in dist.Backend.backend_list:
        dist.Backend.register_backend("netfold", _create, devices=["cpu", "cuda"])


def _create(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    from netfold.torch.process_group import ProcessGroup

    return ProcessGroup(store, rank, size, timeout)
