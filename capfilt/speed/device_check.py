"""`capfilt check-device`: each backend on a device, against fp32 on the CPU, and its speed."""

import json
import math
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
import transformers

from capfilt.backends.runtime import Runtime
from capfilt.errors import CapfiltError, UsageError, describe
from capfilt.executors import Seat, Worker
from capfilt.executors.processes import run_in_processes
from capfilt.progress import Progress
from capfilt.settings.checking import BackendName, DeviceCheckSettings
from capfilt.settings.running import InferenceSettings
from capfilt.speed.checked_models import CheckedModels
from capfilt.speed.comparing import Answer, Exercise, difference, same_captions
from capfilt.speed.measure import describe_machine

TOLERANCES = {"fp32": 0.001, "fp16": 0.1, "bf16": 0.15, "int8": 0.3}
# Even in fp32, a near tie may fall the other way.
LEAST_SAME_CAPTIONS = 0.75


@dataclass(frozen=True)
class BackendCheck:
    """One backend's result. A figure is None if the backend failed before it was measured."""

    problem: str | None = None
    fp32_difference: float | None = None
    difference: float | None = None
    """This figure and those below are measured in the precision that is being checked."""
    same_captions: int | None = None
    batch_size: int | None = None
    images_per_second: float | None = None


@dataclass(frozen=True)
class DeviceCheck:
    machine: str
    device: str
    precision: str
    samples: int
    random_weights: bool
    backends: dict[str, BackendCheck]

    @property
    def failed(self) -> list[str]:
        return [name for name, check in self.backends.items() if check.problem]


def check_device(settings: DeviceCheckSettings, progress: Progress) -> DeviceCheck:
    runtime = Runtime.choose(settings.to(InferenceSettings))
    settings = replace(settings, device=str(runtime.device), precision=runtime.precision)
    names = settings.backends
    progress.start("checking", len(names), "backends")
    with tempfile.TemporaryDirectory(prefix="capfilt-") as scratch:
        checker = Checker(CheckedModels(settings, Path(scratch)))
        # After a CUDA error, a process can't use its GPU again. The executor then starts another.
        errors = dict(run_in_processes(checker, range(len(names)), 1, progress))
        checks = [checker.read(name) for name in names]
    for job, error in errors.items():
        checks[job] = replace(checks[job], problem=describe(error))
    return DeviceCheck(
        describe_machine(runtime),
        settings.device,
        settings.precision,
        settings.samples,
        settings.random_weights,
        dict(zip(names, checks, strict=True)),
    )


@dataclass(frozen=True)
class Checker:
    """Checks backends in a worker. It saves each figure at once, so that a crash loses none."""

    models: CheckedModels

    def __call__(self, seat: Seat, progress: Progress) -> Worker:
        transformers.logging.disable_progress_bar()
        torch.backends.cudnn.allow_tf32 = False  # With TF32, convolutions are not true fp32.

        def work(job: int, upcoming: int | None = None) -> None:
            try:
                self.check(self.models.settings.backends[job])
            except UsageError as error:  # A UsageError would stop the other backends' checks.
                raise CapfiltError(describe(error)) from error
            finally:
                progress.advance(1, 1)

        return work

    def check(self, name: BackendName) -> None:
        settings, graphs = self.models.settings, name == "blip-graphs"
        exercise = self.load(name, "cpu", "fp32", graphs=False)
        expected = found = exercise.answers()
        if settings.device != "cpu" or graphs:
            exercise = self.load(name, settings.device, "fp32", graphs)
            found = exercise.answers()
        self.note(name, fp32_difference=finite_difference(found, expected))
        problem = fault(found, expected, "fp32")
        if settings.precision != "fp32":
            del exercise  # The device may have no room for both.
            exercise = self.load(name, settings.device, settings.precision, graphs)
            found = exercise.answers()
        self.note(
            name,
            problem=problem or fault(found, expected, settings.precision),
            difference=finite_difference(found, expected),
            same_captions=same_captions(found, expected),
        )
        self.note(name, images_per_second=exercise.rate(), batch_size=exercise.runtime.batch_size)

    def load(self, name: BackendName, device: str, precision: str, graphs: bool) -> Exercise:
        spec = self.models.spec(name, device=device, precision=precision, cuda_graphs=graphs)
        return Exercise(spec.load(), self.models.settings.samples)

    def read(self, name: BackendName) -> BackendCheck:
        file = self.models.folder / f"{name}.json"
        return BackendCheck(**json.loads(file.read_text())) if file.exists() else BackendCheck()

    def note(self, name: BackendName, **figures: object) -> None:
        known = asdict(self.read(name)) | figures
        (self.models.folder / f"{name}.json").write_text(json.dumps(known))


def finite_difference(found: list[Answer], expected: list[Answer]) -> float:
    if not all(math.isfinite(number) for answer in found for number in answer.numbers):
        raise CapfiltError("its results are not finite")
    return difference(found, expected)


def fault(found: list[Answer], expected: list[Answer], precision: str) -> str | None:
    same = same_captions(found, expected)
    if precision == "fp32" and same is not None and same < LEAST_SAME_CAPTIONS * len(expected):
        return f"in fp32, only {same} of {len(expected)} captions are the CPU's"
    if difference(found, expected) > TOLERANCES[precision]:
        return f"in {precision}, it differs from the CPU by more than {TOLERANCES[precision]}"
    return None
