"""The errors that loading a program can raise."""


class ProgramError(Exception):
    """The JSON is not what p4c writes."""


class UnsupportedError(ProgramError):
    """The program is valid, but uses a construct that this switch lacks. The message names it."""

    def __init__(self, construct: str, remedy: str = "; use BMv2 for it") -> None:
        super().__init__(f"the embedded switch does not implement {construct}{remedy}")
