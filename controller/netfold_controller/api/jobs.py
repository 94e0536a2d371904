"""The routes of jobs. Another tenant's job is answered as one that does not exist."""

from collections import Counter
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query
from fastapi.responses import JSONResponse

from netfold.errors import InputError
from netfold.jobs.spec import JobSpec
from netfold_controller.api.auth import Caller, ControllerDep, OperatorOrTenant
from netfold_controller.api.job_views import describe_jobs, history_row
from netfold_controller.controller import Controller
from netfold_controller.jobs.records import Job, JobFilter, State
from netfold_controller.jobs.runners.logs import LAUNCHER, LogReader, rank_log
from netfold_controller.turns import in_turns, next_turn

_LOG_PAGE_BYTES = 2**20
_LOG_PIECE_BYTES = 2**18
_JobId = Annotated[str, Path(pattern="^[1-9][0-9]{0,17}$")]
_After = Annotated[int, Query(ge=0, lt=2**63, description="Only jobs with a higher id, in order.")]
_Limit = Annotated[int, Query(ge=1, le=1000)]

router = APIRouter(prefix="/v1", tags=["jobs"])


@router.post("/jobs", status_code=201)
async def submit(
    spec: JobSpec,
    caller: OperatorOrTenant,
    controller: ControllerDep,
    key: Annotated[
        str | None, Query(max_length=64, description="An idempotency key, for safe retries.")
    ] = None,
) -> dict[str, Any]:
    """Queues a job, and answers once the job is on disk."""
    job = await controller.scheduler.submit(caller.tenant, spec, key)
    return (await describe_jobs(controller, [job.id]))[0]


@router.get("/jobs")
async def list_jobs(
    caller: OperatorOrTenant,
    controller: ControllerDep,
    state: Literal[State, "ended"] | None = None,
    tenant: str | None = None,
    name: Annotated[str, Query(max_length=200, description="A part of the job's name.")] = "",
    after: _After | None = None,
    offset: Annotated[int, Query(ge=0, lt=2**63, description="Skip this many jobs.")] = 0,
    limit: _Limit = 100,
) -> JSONResponse:
    """Lists jobs. Without `after`, running jobs come first, then waiting, then ended ones."""
    table, wanted = (
        controller.scheduler.table,
        JobFilter(caller.tenant_filter or tenant, state, name),
    )
    if tenant and not caller.may_see(tenant):
        return JSONResponse({"jobs": [], "counts": {}, "matching": 0})
    ids = (
        table.current_ids(wanted, offset, limit)
        if after is None
        else table.ids_after(wanted, after, limit)
    )
    totals = {"counts": count_states(controller, wanted.tenant), "matching": table.count(wanted)}
    return JSONResponse({"jobs": await describe_jobs(controller, ids)} | totals)


def count_states(controller: Controller, only_tenant: str | None) -> Counter[str]:
    counts = Counter[str]()
    for (tenant, state), count in (+controller.scheduler.counts).items():
        if only_tenant in (None, tenant):
            counts[state] += count
    return counts


@router.get("/jobs/{job_id}")
async def get_job(
    job_id: _JobId,
    caller: OperatorOrTenant,
    controller: ControllerDep,
    wait_s: Annotated[float, Query(ge=0, le=2, description="Wait this long for it to end.")] = 0,
) -> dict[str, Any]:
    """Returns a job with its spec. The environment is left out, since it may hold secrets."""
    await controller.scheduler.wait_until_ended(_find(controller, job_id, caller), wait_s)
    job = _find(controller, job_id, caller)
    spec = job.spec.model_dump(by_alias=True, exclude={"environment"})
    return (await describe_jobs(controller, [job.id]))[0] | {"spec": spec}


@router.post("/jobs/{job_id}/cancel")
async def cancel(
    job_id: _JobId, caller: OperatorOrTenant, controller: ControllerDep
) -> dict[str, Any]:
    """Cancels a job, without waiting for its processes. A job that has ended stays as it is."""
    job = controller.scheduler.cancel(_find(controller, job_id, caller))
    return (await describe_jobs(controller, [job.id]))[0]


@router.get("/jobs/{job_id}/logs")
async def logs(
    job_id: _JobId,
    caller: OperatorOrTenant,
    controller: ControllerDep,
    attempt: Annotated[int, Query(ge=1, le=1000)] = 1,
    rank: Annotated[int | None, Query(ge=0)] = None,
    launcher: bool = False,
    whole_lines: bool = False,
    cursor: Annotated[
        str,
        Query(pattern=r"^([0-9]{1,18}(,[0-9]{1,18})*)?$", description="The last answer's cursor."),
    ] = "",
) -> JSONResponse:
    """Returns the next pieces of every rank's output, or of one rank's, or of the launcher's."""
    job = _find(controller, job_id, caller)
    if rank is not None and rank >= job.spec.workers:
        raise InputError(f"job {job.id} has ranks 0 to {job.spec.workers - 1}, not {rank}")
    ranks = range(job.spec.workers) if rank is None else [rank]
    streams: list[tuple[int | None, str]] = [(rank, rank_log(rank)) for rank in ranks]
    if launcher:
        streams = [(None, LAUNCHER), (None, f"{LAUNCHER}_slurm")]
    offsets = [*map(int, cursor.split(","))] if cursor else [0] * len(streams)
    if len(offsets) != len(streams):
        raise InputError("the cursor is from a request for other ranks")
    reader = LogReader(controller.scheduler.folder(job, attempt))
    may_grow = whole_lines and attempt == job.attempts and job.token_hash is not None
    pieces, more, room = [], False, _LOG_PAGE_BYTES
    async for index, (number, name) in in_turns(enumerate(streams)):
        text, offsets[index], has_more = reader.read(
            name, offsets[index], _LOG_PIECE_BYTES, may_grow
        )
        if text:
            pieces.append({"rank": number, "text": text})
        room -= len(text)
        more |= has_more or room <= 0
        # Unless the client is following the job, it gets one rank's log whole before the next.
        if room <= 0 or (has_more and not whole_lines):
            break
    paging = {"cursor": ",".join(map(str, offsets)), "more": more, "attempts": job.attempts}
    return JSONResponse({"pieces": pieces, "ended": job.ended_at is not None} | paging)


@router.get("/history")
async def history(
    caller: OperatorOrTenant, controller: ControllerDep, after: _After = 0, limit: _Limit = 1000
) -> JSONResponse:
    """Lists the jobs that ran and have ended, as a trace for the simulator."""
    scheduler, rows = controller.scheduler, list[dict[str, Any]]()
    ended = JobFilter(caller.tenant_filter, "ended")
    while len(rows) < limit and (ids := scheduler.table.ids_after(ended, after, limit - len(rows))):
        jobs = (scheduler.find(job_id, None) for job_id in ids)
        rows += [history_row(job) async for job in in_turns(jobs) if job.started_at]
        after = int(ids[-1])
        await next_turn()
    return JSONResponse({"jobs": rows})


def _find(controller: Controller, job_id: str, caller: Caller) -> Job:
    return controller.scheduler.find(job_id, caller.tenant_filter)
