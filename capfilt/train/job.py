"""What every training has: its settings, output, processes, device and checkpoint."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from importlib.util import find_spec
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from capfilt.backends.blip.features import FeatureCache
from capfilt.backends.runtime import DTYPES, Runtime
from capfilt.blip.med import TextBlock
from capfilt.blip.vit import VisionBlock, VisionTower
from capfilt.errors import UsageError
from capfilt.io import locks
from capfilt.io.storage import Location
from capfilt.progress import SILENT, Progress
from capfilt.settings.running import Precision
from capfilt.settings.training import TrainSettings
from capfilt.train import checkpoints
from capfilt.train.batch_size import reaching_whole_batch, shortfall
from capfilt.train.method import Method, method_of
from capfilt.train.ranks import Ranks, joined

Given = TypeVar("Given", bound=TrainSettings, covariant=True)
Settings = TypeVar("Settings", bound=TrainSettings)

# Settings that are left out of the recipe: the weights don't depend on them, or they only name data
# and models, which are compared by their contents.
INCIDENTAL = (
    *("device", "feature_cache", "checkpoint_every", "tensorboard", "gradient_checkpointing"),
    *("image_root", "human", "human_image_root", "captioner", "filter", "start", "vision", "text"),
    "whole_batch",
)
MODEL_FILES = {
    "config.json",
    "adapter.json",
    "ensemble.json",
    "captioner",
    "filter",
    "summary.json",
}

log = logging.getLogger("capfilt")


@dataclass(frozen=True)
class Job(Generic[Given]):
    settings: Given
    output: Location
    ranks: Ranks
    runtime: Runtime
    progress: Progress
    saved: dict[str, Any]
    """The checkpoint to resume from, until the trainer has taken it."""
    began_in: int
    """The format version of the training's first checkpoint."""

    @property
    def method(self) -> Method:
        return method_of(self.began_in)

    @property
    def work(self) -> Location:
        return self.output / "work"

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings that differ from their defaults, so that adding a setting spoils no
        checkpoint."""
        values = {
            spec.name: value
            for spec in fields(self.settings)
            if (value := getattr(self.settings, spec.name)) != spec.default
            and spec.name not in INCIDENTAL
        }
        return values | {"precision": self.runtime.precision, "processes": self.ranks.count}

    def warn(self, message: str) -> None:
        if self.ranks.is_first:
            log.warning("%s", message)

    def feature_cache(
        self, vision: VisionTower, state: Mapping[str, Tensor], precision: Precision
    ) -> FeatureCache:
        root = Location.of(self.settings.feature_cache or (self.work / "features").url)
        return FeatureCache(root, vision, state, replace(self.runtime, precision=precision))

    def mixed_precision(self) -> AbstractContextManager[Any]:
        precision = self.runtime.precision
        return torch.autocast(self.runtime.device.type, DTYPES[precision], precision != "fp32")

    def save_memory(self, model: nn.Module) -> None:
        for block in model.modules() if self.settings.gradient_checkpointing else ():
            if isinstance(block, TextBlock | VisionBlock):
                block.forward = partial(checkpoint, block.forward, use_reentrant=False)  # type: ignore[method-assign]


@contextmanager
def start_job(settings: Settings, output: Location, progress: Progress) -> Iterator[Job[Settings]]:
    """Set a training up. Afterwards the caller's random state is restored."""
    if settings.tensorboard and not find_spec("tensorboard"):
        raise UsageError("--tensorboard needs TensorBoard; install capfilt's extra `tensorboard`")
    if (info := output.info()) and not info.is_folder:
        raise UsageError(f"{output} is a file; give -o a folder")
    if MODEL_FILES & output.names() and not (output / "work/checkpoint.pt").info():
        raise UsageError(f"{output} holds another model or run; give -o a folder of its own")
    with ExitStack() as stack:
        ranks, runtime = stack.enter_context(joined(settings))
        if ranks.is_first:
            stack.enter_context(locks.whole_run(output))
        gpus = [] if runtime.device.type == "cpu" else [runtime.device]
        stack.enter_context(torch.random.fork_rng(gpus, device_type=runtime.device.type))
        torch.default_generator.manual_seed(settings.seed % 2**64)
        settings = reaching_whole_batch(settings, ranks.count)
        runtime = replace(runtime, batch_size=settings.batch_size or runtime.batch_size)
        saved, shown = checkpoints.load(output / "work"), progress if ranks.is_first else SILENT
        began_in = saved.get("began_in", checkpoints.FORMAT_VERSION)
        job = Job(settings, output, ranks, runtime, shown, saved, began_in)
        if message := shortfall(settings, ranks.count):
            job.warn(message)
        yield job
        ranks.collect(None)  # No process goes on until the first has written the output.
