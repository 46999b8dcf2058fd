"""Runs the work on Ray Data: a pool of actors, and one job to a block."""

import logging
import math
import os
import pickle
import secrets
import site
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from capfilt.errors import CapfiltError, UsageError, describe
from capfilt.executors import ATTEMPTS, Seat, WorkerFactory, is_full_disk
from capfilt.executors.outcome import BrokenWorker, attempt, too_many_deaths
from capfilt.progress import Progress

T = TypeVar("T")
Resources = dict[str, float]

CARD = "accelerator_type:"
LOADING = -1
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
# Ray reads these once in a process, some of them on import.
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this keeps Ray on loopback.
    # Otherwise workers look for a token in their home folder.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}

log = logging.getLogger("capfilt")


class Attempts:
    """Counts how often each job, or `LOADING`, has begun without ending. Ray Data would retry for
    ever, and its setting for that does not outlast Ray 2.63."""

    def __init__(self) -> None:
        self.begun: Counter[int] = Counter()

    def begin(self, job: int) -> int:
        self.begun[job] += 1
        return self.begun[job]

    def end(self, job: int) -> None:
        del self.begun[job]


class Actor(Progress, logging.Handler):
    """Errors, progress and log lines go back in the job's row, so that Ray retries only deaths."""

    def __init__(self, factory: WorkerFactory, size: int, attempts: Any) -> None:
        super().__init__()
        self.count, self.attempts = 0, attempts
        self.lines: list[tuple[int, str]] = []
        log.addHandler(self)
        self.refusal = attempt(lambda: self.load(factory, size))
        self.is_broken = False

    def begin(self, job: int) -> int:
        import ray

        return ray.get(self.attempts.begin.remote(job))

    def load(self, factory: WorkerFactory, size: int) -> None:
        if self.begin(LOADING) > ATTEMPTS * size:
            raise CapfiltError("workers die as they start; Ray's logs say how")
        # Ray shows an actor only the GPU, and as many threads, as it has been given.
        self.worker = factory(Seat(0, 1, apart=size - 1), self)
        self.attempts.end.remote(LOADING)

    def work(self, job: int) -> None:
        if self.begin(job) > ATTEMPTS:
            raise too_many_deaths("Ray's logs say how")
        self.worker(job)

    def advance(self, amount: float, count: int = 0) -> None:
        self.count += count

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append((record.levelno, record.getMessage()))

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        if self.is_broken:
            os._exit(1)  # Ray starts a new actor, and gives it this job.
        error = self.refusal or attempt(lambda: self.work(int(row["job"])))
        self.is_broken = isinstance(error, BrokenWorker) and not self.refusal
        report = pickle.dumps((error, error is self.refusal, self.count, self.lines))
        self.count, self.lines = 0, []
        return {"job": row["job"], "report": report}


def is_joining() -> bool:
    if not find_spec("ray"):
        raise UsageError("--engine ray needs Ray; install capfilt's extra `ray`")
    started = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return started or bool(os.environ.get("RAY_ADDRESS"))


@contextmanager
def cluster() -> Iterator[list[Resources]]:
    """Joins the program's Ray or that at RAY_ADDRESS, or else starts one. Yields its nodes."""
    joining = is_joining()
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, {} if joining else PRIVATE))
        import ray

        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            try:
                ray.init(**QUIET) if joining else start_private(stack)
            except (ConnectionError, ValueError) as error:
                raise UsageError(
                    f"can't reach Ray; check RAY_ADDRESS ({describe(error)})"
                ) from error
        yield [node["Resources"] for node in ray.nodes() if node["Alive"]]


def start_private(stack: ExitStack) -> None:
    """Start Ray on this machine alone.

    Even with usage statistics off, a starting Ray queries the cloud providers' metadata addresses,
    unless its home folder has a cluster file. So it starts with a temporary home that has one, and
    its workers get the real home.
    """
    import ray

    log.warning("RAY_ADDRESS is not set, so Ray runs on this machine alone")
    home = stack.enter_context(tempfile.TemporaryDirectory(prefix="capfilt-"))
    stack.callback(ray.shutdown)  # Ray must stop before its home is removed.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    ours = {"env_vars": {"HOME": str(Path.home())}}
    with patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
        ray.init("local", include_dashboard=False, runtime_env=ours, **QUIET)


def ask_workers(question: Callable[[], T], workers: int | None, gpus: bool) -> set[T]:
    """Run `question` on each kind of GPU in the cluster, with a worker's resources, and return the
    answers."""
    with cluster() as nodes:
        import ray

        _, each = share_out(nodes, workers, gpus)
        cards = {name for node in nodes for name in node if name.startswith(CARD)}
        places = [{card: 0.001} for card in sorted(cards) if each["num_gpus"]] or [{}]
        task: Any = ray.remote(lambda: question())
        try:
            return set(
                ray.get([task.options(**each, resources=place).remote() for place in places])
            )
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), CapfiltError):
                raise cause from None
            raise CapfiltError(f"Ray's workers don't answer ({describe(error)[-500:]})") from error


def share_out(nodes: list[Resources], workers: int | None, gpus: bool) -> tuple[int, Resources]:
    """Return the number of actors, and what each reserves. By default that is one GPU or, in a
    cluster without GPUs, one node."""
    on_gpus = [node for node in nodes if gpus and node.get("GPU")]
    # All actors are one size, which a small head node must not set.
    most = max((node.get("CPU", 0) for node in nodes), default=0)
    usable = on_gpus or [node for node in nodes if node.get("CPU", 0) > most / 2]
    if not usable:
        raise UsageError("the Ray cluster has no node to work on yet; start its workers first")
    places = [int(node["GPU"]) if on_gpus else 1 for node in usable]
    workers = workers or sum(places)
    crowd = math.ceil(workers / sum(places))
    cpus = (
        min(node.get("CPU", 0) / count for node, count in zip(usable, places, strict=True)) / crowd
    )
    shares = {"num_cpus": cpus // 1 or cpus, "num_gpus": bool(on_gpus) / crowd}
    return workers, {name: math.floor(share * 1000) / 1000 for name, share in shares.items()}


def reports(
    factory: WorkerFactory, jobs: Sequence[int], size: int, each: Resources
) -> Iterator[Any]:
    import ray.data

    # Ray's log files keep everything, so keep its lines off the terminal.
    for handler in logging.getLogger("ray.data").handlers:
        if handler.name == "console":
            handler.setLevel(logging.CRITICAL)
    rows = ray.data.from_items([{"job": job} for job in jobs], override_num_blocks=len(jobs))
    rows.context.enable_progress_bars = False
    rows.context.execution_no_progress_timeout_s = -1  # A shard on a CPU can take hours.
    rows.context.max_errored_blocks = -1  # Dropped silently: the caller notices what is missing.
    rows.context.max_consecutive_actor_init_deaths = (ATTEMPTS - 1) * size
    # With one job in hand, an actor's death counts against no other.
    pool = ray.data.ActorPoolStrategy(size=min(size, len(jobs)), max_tasks_in_flight_per_actor=1)
    attempts = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Attempts).remote()
    mapped = rows.map(
        Actor,
        fn_constructor_args=[factory, size, attempts],
        compute=pool,
        num_cpus=each["num_cpus"],
        num_gpus=each["num_gpus"],
    )
    try:
        yield from mapped.iter_rows()
    except ray.exceptions.RayError as error:
        raise CapfiltError(f"Ray stopped the job ({describe(error)[:500]})") from error


def run_on_ray(
    factory: WorkerFactory,
    jobs: Sequence[int],
    workers: int | None,
    gpus: bool,
    progress: Progress,
    on_success: Callable[[int], object] = lambda job: None,
) -> Iterator[tuple[int, Exception]]:
    """Do every job, and yield those that failed. Only a full disk stops the rest."""
    unheard = set(jobs)
    with cluster() as nodes:
        size, each = share_out(nodes, workers, gpus)
        log.warning(
            "asking Ray for %d workers, each with %g CPUs and %g GPUs", size, *each.values()
        )
        for row in reports(factory, jobs, size, each):
            error, refused, count, lines = pickle.loads(row["report"])
            for line in lines:
                log.log(*line)
            if error and (refused or isinstance(error, UsageError)):
                raise error
            unheard.discard(row["job"])
            progress.advance(1, count)
            if error:
                yield row["job"], error
                if is_full_disk(error):
                    return
            else:
                on_success(row["job"])
    for job in sorted(unheard):
        progress.advance(1)
        yield job, too_many_deaths("Ray's logs say how")
