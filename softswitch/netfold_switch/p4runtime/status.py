"""How a request, or one update in it, is refused."""

from grpc import StatusCode


class RefusalError(Exception):
    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code

    @property
    def number(self) -> int:
        return int(self.code.value[0])


def invalid(message: str) -> RefusalError:
    return RefusalError(StatusCode.INVALID_ARGUMENT, message)


def not_found(message: str) -> RefusalError:
    return RefusalError(StatusCode.NOT_FOUND, message)


def unimplemented(what: str) -> RefusalError:
    return RefusalError(StatusCode.UNIMPLEMENTED, f"the embedded switch does not implement {what}")
