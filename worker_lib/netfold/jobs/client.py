"""A client for the job API. It imports little, so that `netfold ps` starts quickly."""

import re
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

from netfold.controller_client import ControllerClient, NoControllerError, RefusedError
from netfold.errors import InputError

Job = dict[str, Any]

_PAGE_ROWS = 500
_POLL_S = 0.2
_MAX_OUTAGE_S = 600.0  # A job outlives its controller, so `wait` and `logs` retry this long.
_INPUT_ERROR_STATUSES = {400, 404, 409, 413, 422}


class LogLine(NamedTuple):
    """This is one line of a job's output, without its line end."""

    attempt: int
    rank: int | None  # None is the launcher
    text: str


class Client:
    """Submits and follows jobs. It defaults to NETFOLD_CONTROLLER, and then to NETFOLD_HOME.

    While no controller answers, a call retries for `patience_s` and then raises NetfoldError. A
    call raises InputError for a job that is invalid, can never run, or is not the caller's.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, patience_s: float = 10
    ) -> None:
        self._connection = ControllerClient(url, token, timeout_s=60)
        self._patience_s = patience_s

    def submit(self, file: str | Path | None = None, /, **keys: Any) -> Job:
        """Submits a job and returns it. The keys are those of a job file, and override the file.

        A request that is retried never makes a second job.
        """
        query = urlencode({"key": secrets.token_hex(16)})
        job: Job = self.request("POST", f"/v1/jobs?{query}", _request_body(file, keys))
        return job

    def dry_run(self, file: str | Path | None = None, /, **keys: Any) -> dict[str, Any]:
        """Predicts where and when the job would run, and whether it would meet its deadline."""
        forecast: dict[str, Any] = self.request("POST", "/v1/forecasts", _request_body(file, keys))
        return forecast

    def job(self, job_id: str | int) -> Job:
        """Returns the job as it is now."""
        job: Job = self.request("GET", _path(job_id))
        return job

    def jobs(self, state: str | None = None, tenant: str | None = None) -> list[Job]:
        """Returns every job that the caller may see, oldest first."""
        return self._pages("/v1/jobs", {"state": state, "tenant": tenant})

    def history(self) -> list[dict[str, Any]]:
        """Returns the jobs that ran and have ended, as a trace for the simulator."""
        return self._pages("/v1/history", {})

    def cancel(self, job_id: str | int) -> Job:
        """Cancels the job and returns at once. `wait` returns when its processes are gone."""
        job: Job = self.request("POST", f"{_path(job_id)}/cancel")
        return job

    def wait(self, job_id: str | int, timeout_s: float | None = None) -> Job:
        """Returns the job once it has ended, in any state. Raises TimeoutError at `timeout_s`."""
        started_s, job = time.monotonic(), self.job(job_id)
        while job["ended_at"] is None:
            left_s = (
                _MAX_OUTAGE_S if timeout_s is None else started_s + timeout_s - time.monotonic()
            )
            if left_s <= 0:
                raise TimeoutError(f"job {job_id} is still {job['state']}")
            path = f"{_path(job_id)}?wait_s={min(left_s, 2):.3f}"
            job = self.request("GET", path, patience_s=min(left_s, _MAX_OUTAGE_S))
        return job

    def logs(
        self,
        job_id: str | int,
        rank: int | None = None,
        follow: bool = False,
        launcher: bool = False,
    ) -> Iterator[LogLine]:
        """Yields the output of every attempt. With `follow`, it continues until the job ends."""
        attempt, cursor, patience_s = 1, "", self._patience_s
        while True:
            query = {"attempt": attempt, "cursor": cursor, "rank": rank, "launcher": launcher}
            path = f"{_path(job_id)}/logs?{_query(query | {'whole_lines': follow})}"
            page = self.request("GET", path, patience_s=patience_s)
            for piece in page["pieces"]:
                for line in piece["text"].removesuffix("\n").split("\n"):
                    yield LogLine(attempt, piece["rank"], line)
            cursor, patience_s = page["cursor"], _MAX_OUTAGE_S if follow else patience_s
            if page["more"]:
                continue
            if attempt < page["attempts"]:
                attempt, cursor = attempt + 1, ""
            elif page["ended"] or not follow:
                return
            else:
                time.sleep(_POLL_S)

    def request(
        self, method: str, path: str, body: object = None, patience_s: float | None = None
    ) -> Any:
        """Calls any route of the API, and returns the decoded answer."""
        deadline_s = time.monotonic() + (self._patience_s if patience_s is None else patience_s)
        while True:
            try:
                return self._connection.request(method, path, body)
            except (RefusedError, NoControllerError) as error:
                if isinstance(error, RefusedError) and error.status in _INPUT_ERROR_STATUSES:
                    raise InputError(error.detail) from None
                if not error.may_pass or time.monotonic() >= deadline_s:
                    raise
                time.sleep(_POLL_S)

    def _pages(self, path: str, query: dict[str, Any]) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        while True:
            paging = {"after": rows[-1]["id"] if rows else 0, "limit": _PAGE_ROWS}
            page = self.request("GET", f"{path}?{_query(query | paging)}")["jobs"]
            rows += page
            if len(page) < _PAGE_ROWS:
                return rows

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _request_body(file: str | Path | None, keys: dict[str, Any]) -> dict[str, Any]:
    from netfold.jobs.spec import load_job_spec

    given = {key: _to_json(value) for key, value in keys.items() if value is not None}
    return load_job_spec(file, given).model_dump(by_alias=True, exclude_defaults=True)


def _to_json(value: object) -> object:
    if isinstance(value, list | tuple):
        return [*map(_to_json, value)]
    return str(value) if isinstance(value, Path) or hasattr(value, "isoformat") else value


def _path(job_id: str | int) -> str:
    if not re.fullmatch(r"[0-9]{1,18}", str(job_id)):
        raise InputError(f"{str(job_id)[:80]!r} is not a job's id; `netfold ps` lists them")
    return f"/v1/jobs/{job_id}"


def _query(query: dict[str, Any]) -> str:
    return urlencode({key: value for key, value in query.items() if value is not None}, safe=",")
