"""Why a program cannot be loaded."""


class ProgramError(Exception):
    """The JSON is not what p4c writes."""


class UnsupportedError(ProgramError):
    def __init__(self, construct: str) -> None:
        super().__init__(f"the embedded switch does not implement {construct}; use BMv2 for it")
