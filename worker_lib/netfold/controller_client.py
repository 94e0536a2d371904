"""Requests to the controller's HTTP API, with the standard library alone."""

import http.client
import json
import os
import socket
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from netfold.errors import InputError, NetfoldError
from netfold.home import address_file, certificate_file, token_file


class NoControllerError(NetfoldError):
    """No controller answers. If it `may_pass`, as a restart does, trying again can help."""

    def __init__(self, message: str, may_pass: bool = True) -> None:
        super().__init__(message)
        self.may_pass = may_pass


class RefusedError(NetfoldError):
    """The controller answered with an error. If it `may_pass`, the caller was over its rate."""

    def __init__(self, status: int, message: str, detail: str = "", may_pass: bool = False) -> None:
        super().__init__(message)
        self.status, self.detail, self.may_pass = status, detail, may_pass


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


def _trust(certificate: Path | None) -> ssl.SSLContext:
    """The system's authorities, and one more certificate: an authority's, or the controller's."""
    context = ssl.create_default_context()
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    left = certificate_file() if os.access(certificate_file(), os.R_OK) else None
    if path := certificate or os.environ.get("NETFOLD_CA") or left:
        try:
            context.load_verify_locations(path)
        except OSError as error:
            raise InputError(f"{path}: not a certificate in PEM: {error.strerror}") from None
    return context


def _connect_to(url: str, timeout_s: float, certificate: Path | None) -> http.client.HTTPConnection:
    if url.startswith("unix:"):
        return _UnixConnection(url.removeprefix("unix:"), timeout_s)
    context = _trust(certificate) if url.lower().startswith("https:") else None
    with suppress(ValueError, http.client.InvalidURL):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.hostname and parts.scheme == "http":
            return http.client.HTTPConnection(parts.hostname, parts.port, timeout=timeout_s)
        if parts.hostname and parts.scheme == "https":
            return http.client.HTTPSConnection(
                parts.hostname, parts.port, timeout=timeout_s, context=context
            )
    raise InputError(f"NETFOLD_CONTROLLER: {url!r} is not an address like http://host:port")


class ControllerClient:
    """Looks the address and the token up anew for each connection: a restart may change them."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        timeout_s: float = 10,
        certificate: Path | None = None,
    ) -> None:
        self._given_url, self._given_token, self._timeout_s = url, token, timeout_s
        self._certificate = certificate
        self._connection: http.client.HTTPConnection | None = None
        self.url = self.token = ""

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Raises NoControllerError or RefusedError."""
        connection = self._connection = self._connection or self._connect()
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            reply = json.loads(response.read() or "null")
        except ssl.SSLCertVerificationError as error:
            self.close()
            raise NoControllerError(
                f"the certificate of {self.url} is not trusted ({error.verify_message});"
                " set NETFOLD_CA to its authority's, and use an address that it names",
                may_pass=False,
            ) from error
        except (OSError, ValueError, http.client.HTTPException) as error:
            self.close()
            cause = getattr(error, "strerror", None) or error
            raise NoControllerError(f"no controller answers at {self.url} ({cause})") from error
        if response.status >= http.client.BAD_REQUEST:
            self.close()
            detail = reply.get("detail") if isinstance(reply, dict) else reply
            message = f"the controller at {self.url} says: {detail}"
            may_pass = response.getheader("Retry-After") is not None
            raise RefusedError(response.status, message, str(detail), may_pass)
        return reply

    def _connect(self) -> http.client.HTTPConnection:
        self.url = _setting(self._given_url, "NETFOLD_CONTROLLER", address_file())
        self.token = _setting(self._given_token, "NETFOLD_TOKEN", token_file())
        if not self.url:
            raise NoControllerError(
                "no controller is running; start one with `netfold up`, or set NETFOLD_CONTROLLER",
                may_pass=False,
            )
        if not (self.token.isascii() and self.token.isprintable()):
            raise InputError("NETFOLD_TOKEN holds characters that no token has; copy it again")
        return _connect_to(self.url, self._timeout_s, self._certificate)

    def interrupt(self) -> None:
        """From another thread, makes a request that is under way fail at once."""
        if connection := getattr(self._connection, "sock", None):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
