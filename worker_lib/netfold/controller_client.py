"""Requests to the controller's HTTP API, with the standard library alone."""

import http.client
import json
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from netfold.errors import InputError, NetfoldError
from netfold.home import address_file, token_file


class NoControllerError(NetfoldError):
    """No controller answers."""


class RefusedError(NetfoldError):
    """The controller answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _setting(given: str | None, variable: str, file: Path) -> str:
    if value := given or os.environ.get(variable):
        return value.strip()
    try:
        return file.read_text("utf-8-sig").strip()
    except (OSError, ValueError):
        return ""


class _UnixConnection(http.client.HTTPConnection):
    """A Unix socket reaches across network namespaces."""

    def __init__(self, path: str, timeout_s: float) -> None:
        super().__init__("localhost", timeout=timeout_s)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)


def _connect_to(url: str, timeout_s: float) -> http.client.HTTPConnection:
    if url.startswith("unix:"):
        return _UnixConnection(url.removeprefix("unix:"), timeout_s)
    with suppress(ValueError, http.client.InvalidURL):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.hostname and parts.scheme == "http":
            return http.client.HTTPConnection(parts.hostname, parts.port, timeout=timeout_s)
        if parts.hostname and parts.scheme == "https":
            return http.client.HTTPSConnection(parts.hostname, parts.port, timeout=timeout_s)
    raise InputError(f"NETFOLD_CONTROLLER: {url!r} is not an address like http://host:port")


class ControllerClient:
    """Looks the address and the token up anew for each connection: a restart may change them."""

    def __init__(
        self, url: str | None = None, token: str | None = None, timeout_s: float = 10
    ) -> None:
        self._given_url, self._given_token, self._timeout_s = url, token, timeout_s
        self._connection: http.client.HTTPConnection | None = None
        self.url = self._token = ""

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Raises NoControllerError or RefusedError."""
        connection = self._connection = self._connection or self._connect()
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            reply = json.loads(response.read() or "null")
        except (OSError, ValueError, http.client.HTTPException) as error:
            self.close()
            cause = getattr(error, "strerror", None) or error
            raise NoControllerError(f"no controller answers at {self.url} ({cause})") from error
        if response.status >= http.client.BAD_REQUEST:
            self.close()
            detail = reply.get("detail") if isinstance(reply, dict) else reply
            raise RefusedError(response.status, f"the controller at {self.url} says: {detail}")
        return reply

    def _connect(self) -> http.client.HTTPConnection:
        self.url = _setting(self._given_url, "NETFOLD_CONTROLLER", address_file())
        self._token = _setting(self._given_token, "NETFOLD_TOKEN", token_file())
        if not self.url:
            raise NoControllerError(
                "no controller is running; start one with `netfold up`, or set NETFOLD_CONTROLLER"
            )
        return _connect_to(self.url, self._timeout_s)

    def interrupt(self) -> None:
        """From another thread, makes a request that is under way fail at once."""
        if connection := getattr(self._connection, "sock", None):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
