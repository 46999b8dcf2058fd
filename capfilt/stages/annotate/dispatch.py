"""Chooses the executor of a model pass, and tells it how to make a worker."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from capfilt.backends.runtime import Runtime, choose_device, choose_precision, count_gpus
from capfilt.config import AUTO, Precision, Settings
from capfilt.executors import Seat, Worker, ray
from capfilt.executors.local import run_here
from capfilt.executors.processes import run_in_processes
from capfilt.progress import Progress
from capfilt.rundir.state import Pass, RunDir
from capfilt.stages.annotate.passes import Checkpoints
from capfilt.stages.annotate.worker import Annotator


@dataclass(frozen=True)
class AnnotatorFactory:
    run: RunDir
    last: Pass
    checkpoints: Checkpoints

    def __call__(self, seat: Seat, progress: Progress) -> Worker:
        """In a process of the worker's own, perhaps on another machine."""
        warnings.filterwarnings("ignore", module=r"PIL\.")
        torch.set_num_threads(max(1, torch.get_num_threads() // seat.of))
        if gpus := usable_gpus(self.run.settings):
            device = gpus[seat.number % len(gpus)]
            torch.cuda.set_device(device)  # Or pinning memory would claim room on the first GPU.
            self.run.settings = replace(self.run.settings, device=device)
        return Annotator(self.run, self.last, self.checkpoints.here(), progress)


def dispatch(
    run: RunDir, last: Pass, checkpoints: Checkpoints, jobs: Sequence[int], progress: Progress
) -> Iterator[tuple[int, Exception]]:
    """Work on the shards with these indices, and yield those that failed."""
    settings, factory = run.settings, AnnotatorFactory(run, last, checkpoints)
    if settings.engine == "ray":
        return ray.run_on_ray(factory, jobs, settings.workers, settings.device != "cpu", progress)
    if workers := settings.workers or len(usable_gpus(settings)):
        return run_in_processes(factory, jobs, workers, progress)
    return run_here(Annotator(run, last, checkpoints, progress), jobs)


def usable_gpus(settings: Settings) -> list[str]:
    if choose_device(settings.device).type == "cpu":
        return []
    every = [f"cuda:{index}" for index in range(count_gpus())]
    return every if settings.device in (AUTO, "cuda") else [settings.device]


def workers_precision(settings: Settings) -> Precision:
    """The machine that submits a job to a cluster of GPUs often has none itself."""
    if settings.engine == "ray" and settings.device != "cpu" and ray.joined_cluster_has_gpus():
        return choose_precision(settings, torch.device("cuda"))
    return Runtime.choose(settings).precision
