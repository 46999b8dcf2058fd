"""Chooses the executor of a model pass, and tells it how to make a worker."""

import os
import pickle
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from capfilt.backends.devices import usable_gpus
from capfilt.errors import UsageError, describe
from capfilt.executors import Seat, Worker, ray
from capfilt.executors.local import run_here
from capfilt.executors.processes import run_in_processes
from capfilt.pipeline.annotate.passes import Models
from capfilt.pipeline.annotate.precision import device_for
from capfilt.pipeline.annotate.worker import Annotator
from capfilt.progress import Progress
from capfilt.settings.group import AUTO
from capfilt.store.passes import Pass
from capfilt.store.state import RunDir


@dataclass(frozen=True)
class AnnotatorFactory:
    run: RunDir
    last: Pass
    models: Models
    device: str

    def __call__(self, seat: Seat, progress: Progress) -> Worker:
        """In a process of the worker's own, perhaps on another machine."""
        warnings.filterwarnings("ignore", module=r"PIL\.")
        torch.set_num_threads(max(1, torch.get_num_threads() // seat.of))
        device = self.device
        if gpus := usable_gpus(device):
            device = gpus[seat.number % len(gpus)]
            torch.cuda.set_device(device)  # Or pinning memory would claim room on the first GPU.
        workers = seat.of + seat.apart
        return Annotator(self.run, self.last, self.models, progress, device, workers=workers)


def dispatch(
    run: RunDir, last: Pass, models: Models, jobs: Sequence[int], progress: Progress
) -> Iterator[tuple[int, Exception]]:
    """Work on the shards with these indices, and yield those that failed."""
    sharing, device = run.settings.sharing, device_for(run)
    if sharing.engine == "ray":  # This machine's devices are beside the point.
        require_portable(models)
        factory = AnnotatorFactory(run, last, models, device)
        return ray.run_on_ray(factory, jobs, sharing.workers, device != "cpu", progress)
    if models.are_loaded and not sharing.workers:  # They stay where they are.
        return run_here(Annotator(run, last, models, progress), jobs)
    gpus = usable_gpus(device)
    device = "cpu" if device == AUTO and not gpus else device  # So no worker warns of it again.
    if not (workers := sharing.workers or len(gpus)):
        return run_here(Annotator(run, last, models, progress, device), jobs)
    require_portable(models)
    return run_in_processes(AnnotatorFactory(run, last, models, device), jobs, workers, progress)


def require_portable(models: Models) -> None:
    try:
        with open(os.devnull, "wb") as nowhere:
            pickle.dump(models, nowhere)
    except Exception as error:
        raise UsageError(
            f"your model can't be sent to a worker ({describe(error)}); "
            "name it as 'module:name', so that each worker makes its own"
        ) from error
