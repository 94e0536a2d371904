"""torch calls this at the end of its own import, through the `torch.backends` entry point."""


def register() -> None:
    pass
