"""How quickly the job service answers, and what it keeps when its controller is killed."""

import json
import random
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from pathlib import Path

from netfold.home import store_file
from netfold.jobs import Client
from netfold.jobs.spec import JobSpec
from netfold_controller.jobs.records import Job, JobTable
from netfold_controller.jobs.tenants import OPERATOR
from netfold_controller.store import Store
from netfold_controller.supervisor.cluster import CONTROLLER, Cluster, running_cluster
from netfold_controller.supervisor.fabric import Loopback, SwitchOptions
from netfold_lab.benchmarks.fake_group import FakeGroup
from netfold_lab.benchmarks.peak_memory import peak_resident_bytes

_WAITING_JOBS = _GROUPS = 500
_BETWEEN_KILLS_S = (0.1, 10.0)  # The wait counts from the controller's return.


@contextmanager
def _fresh_cluster(stored_jobs: int = 0) -> Iterator[tuple[Cluster, Client]]:
    with tempfile.TemporaryDirectory(prefix="netfold-") as folder:
        _fill_store(Path(folder) / store_file().name, stored_jobs)
        with (
            running_cluster(Loopback(SwitchOptions()), Path(folder)) as cluster,
            Client(cluster.url, (cluster.home / "token").read_text(), patience_s=120) as client,
        ):
            yield cluster, client


def _fill_store(path: Path, count: int) -> None:
    """Creates a store with that many ended jobs."""
    spec = JobSpec(name="stored", command="python train.py", workers=4)
    with closing(Store(path)) as store:
        store.database.execute("PRAGMA synchronous = OFF")
        table = JobTable(store)
        for at in range(count):
            job = Job(id=str(at + 1), tenant=OPERATOR, spec=spec, submitted_at=at)
            table.insert(job, key=None)
            table.update(
                store.database, job.with_changes(state="succeeded", ended_at=at + 1.0, exit_code=0)
            )


def bench_latency(netfold_command: list[str], stored_jobs: int, repeats: int) -> dict[str, float]:
    """Times the command line, which `netfold_command` starts, against a full store.

    Each time is a median, and includes Python's start-up.
    """

    def median_s(measure: Callable[[], float]) -> float:
        return statistics.median(measure() for _ in range(repeats))

    def run(*arguments: str) -> bytes:
        return subprocess.check_output([*netfold_command, *arguments], env=cluster.environment)

    def time_s(*arguments: str) -> float:
        began_s = time.monotonic()
        run(*arguments)
        return time.monotonic() - began_s

    def launch_s(launcher: str) -> float:
        """Returns the time from `submit` to the rank's first instruction."""
        began_at = time.time()
        job = json.loads(run("submit", "--json", f"--launcher={launcher}", "--", "date", "+%s.%N"))
        [line] = client.logs(job["id"], follow=True)
        return float(line.text) - began_at

    with _fresh_cluster(stored_jobs) as (cluster, client):
        figures = {
            "help_s": median_s(lambda: time_s("--help")),
            "launch_torchrun_s": median_s(lambda: launch_s("torchrun")),
            "launch_plain_s": median_s(lambda: launch_s("plain")),
        }
        # The first job runs one worker. The others wait, since each needs the whole host.
        job = {"name": "stored", "command": "sleep 999", "launcher": "plain"}
        client.request("POST", "/v1/jobs", job | {"workers": 1})
        seats = client.request("GET", "/v1/overview")["seats"]
        began_s = time.monotonic()
        for _ in range(_WAITING_JOBS):
            client.request("POST", "/v1/jobs", job | {"workers": seats})
        figures["submissions_a_second"] = _WAITING_JOBS / (time.monotonic() - began_s)
        figures["ps_s"] = median_s(lambda: time_s("ps"))
        with closing(cluster.client()) as heartbeat_client:
            groups = [FakeGroup(heartbeat_client, str(n), 4, job="idle") for n in range(_GROUPS)]
            # By the second round the policy has decided, and the switch has been written.
            for _ in range(2):
                for group in groups:
                    group.send_heartbeat()
                client.request("GET", "/v1/overview")
        figures["controller_peak_bytes"] = peak_resident_bytes(cluster.pids[CONTROLLER])
    return figures


def bench_crash(submissions: int, seed: int) -> dict[str, int]:
    """Kills the controller again and again, until every job of a stream has run."""

    def stream() -> list[dict[str, object]]:
        keys = {"name": "stream", "workers": 1, "launcher": "plain", "folder": cluster.home}
        jobs = [client.submit(command=f"echo {n} >>ran", **keys) for n in range(submissions)]
        return [client.wait(job["id"]) for job in jobs]

    rng, kills = random.Random(seed), 0
    with _fresh_cluster() as (cluster, client), ThreadPoolExecutor() as pool:
        streaming = pool.submit(stream)
        while not wait([streaming], rng.uniform(*_BETWEEN_KILLS_S)).done:
            cluster.kill(CONTROLLER)
            cluster.wait_until_ready()
            kills += 1
        starts = Counter((cluster.home / "ran").read_text().split())
        return {
            "kills": kills,
            "acknowledged": len(streaming.result()),
            "stored": len(client.jobs()),
            "succeeded": sum(job["state"] == "succeeded" for job in streaming.result()),
            "never_started": submissions - len(starts),
            "started_twice": sum(count > 1 for count in starts.values()),
        }
