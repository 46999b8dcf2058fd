"""Times each set-up from tar to stored scores, between two timings of the baseline."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from statistics import harmonic_mean

import torch
import transformers

from capfilt.backends.runtime import Runtime
from capfilt.config import CaptionSettings, InputSettings, PathLike, ScoreSettings
from capfilt.errors import CapfiltError, UsageError, describe
from capfilt.executors.local import run_here
from capfilt.formats.paths import Inputs
from capfilt.formats.reading import open_dataset, read_dataset
from capfilt.io import hub
from capfilt.io.storage import Location
from capfilt.progress import Progress
from capfilt.rundir.state import RunDir
from capfilt.settings.measuring import BenchSettings
from capfilt.speed import models
from capfilt.speed.baseline import BaselineProcess, precision_of
from capfilt.speed.data import write_shards
from capfilt.speed.profile import product_rate, profile
from capfilt.stages.annotate.passes import prepare
from capfilt.stages.annotate.worker import Annotator
from capfilt.stages.plan import plan_inputs

SAMPLES = {"cpu": 32, "cuda": 8192}
BASELINE_BATCH_SIZES = {"cpu": (4, 8), "cuda": (32, 64, 128, 256)}
BASELINE_BATCHES = {"cpu": 1, "cuda": 16}
# A batch is decoded until its longest caption ends, which with the real weights is about here.
FORCED_LENGTH = 24


@dataclass(frozen=True)
class Timing:
    precision: str
    image_size: int
    batch_size: int
    images_per_second: float


@dataclass(frozen=True)
class SetupTiming(Timing):
    parts: dict[str, float]
    """Seconds an image, each part timed alone. In a run, reading and decoding overlap the rest."""
    flop_per_image: float
    product_rate: float
    """FLOP a second that a large matrix product reaches in this precision."""

    @property
    def share_of_peak(self) -> float:
        return self.flop_per_image * self.images_per_second / self.product_rate


@dataclass(frozen=True)
class Benchmark:
    machine: str
    samples: int
    baseline: Timing
    setups: dict[str, SetupTiming]
    speedups: dict[str, float]


def benchmark(
    inputs: Inputs, output: PathLike | None, settings: BenchSettings, progress: Progress
) -> Benchmark:
    runtime = Runtime.choose(settings)
    device, count = runtime.device.type, settings.samples or SAMPLES[runtime.device.type]
    if output and (not (at := Location.of(output)).is_local or at.info()):
        raise UsageError(f"-o must be a local folder that does not exist yet, not {at}")
    transformers.logging.disable_progress_bar()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="capfilt-")))
        write_shards(inputs, settings, count, scratch / "data")
        if settings.random_weights:
            settings = with_random_weights(settings, scratch)
        itm, captioner = hub.find_filter(settings.filter), hub.find_captioner(settings.captioner)
        captioner = hub.find_backbone(captioner)
        if captioner.extras.get("pool"):
            raise UsageError(f"transformers can't run {captioner.name}, whose features are pooled")
        if itm.is_adapter or itm.extras.get("fusion_from"):
            itm = models.save_itm_twin(scratch / "itm", captioner)
        folder = Path(Location.of(output).url) if output else scratch / "runs"
        folder.mkdir(parents=True)
        shutil.move(scratch / "data", folder / "data")
        variants = {
            "given": settings,
            "separate": replace(settings, filter=itm.name),
            "fast": replace(settings, fast=True),
        }
        baseline = stack.enter_context(BaselineProcess(captioner, itm, settings, runtime))
        samples = list(
            read_dataset(open_dataset(folder / "data", InputSettings()), InputSettings())
        )

        def baseline_rate(size: int) -> float:
            if device == "cuda":  # Each new shape has a slow first batch.
                baseline.rate(list(islice(cycle(samples), size)), size)
            rate = baseline.rate(
                list(islice(cycle(samples), size * BASELINE_BATCHES[device])), size
            )
            progress.advance(1, 1)
            return rate

        sizes = settings.baseline_batch_size or BASELINE_BATCH_SIZES[device]
        progress.start("benchmarking", len(sizes) + len(settings.setup) + 1, "timings")
        baseline.rate(samples[:1], 1)  # Start-up is not timed.
        before, best = max((baseline_rate(size), size) for size in sizes)
        if not before:
            raise UsageError("transformers ran out of memory; give a smaller --baseline-batch-size")
        setups: dict[str, SetupTiming] = {}
        for name in settings.setup:
            setups[name] = time_setup(variants[name], folder / "data", folder / name, count)
            progress.advance(1, 1)
        # Once before and once after, so that a machine that drifts favours neither side.
        rate = harmonic_mean([before, baseline_rate(best) or before])
    return Benchmark(
        describe_machine(runtime),
        count,
        Timing(precision_of(runtime), captioner.image_size, best, rate),
        setups,
        {name: timing.images_per_second / rate for name, timing in setups.items()},
    )


def with_random_weights(settings: BenchSettings, folder: Path) -> BenchSettings:
    """Random weights would never end a caption, so its length is set."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        captioner = models.save_random_captioner(folder / "captioner", settings.prompt)
        adapter = models.save_random_adapter(folder / "adapter", captioner)
    length = min(FORCED_LENGTH, settings.max_length)
    return replace(
        settings,
        captioner=captioner.name,
        filter=adapter.name,
        min_length=length,
        max_length=length,
    )


def time_setup(settings: BenchSettings, data: Path, root: Path, count: int) -> SetupTiming:
    given = settings.values_of(CaptionSettings) | settings.values_of(ScoreSettings)
    with RunDir.locked(Location.of(root), True, given) as run:
        plan_inputs(run, data, prune=False)
        checkpoints = prepare(run, caption=True, score=True)
        run.save()
        assert run.scores
        worker = Annotator(run, run.scores, checkpoints, Progress())
        captioner, filter, runtime = worker.captioner, worker.filter, worker.runtime
        assert captioner
        assert filter

        def profile_batch(batch: Sequence[int]) -> tuple[dict[str, float], float]:
            samples = islice(read_dataset(run.shards, run.settings), len(batch))
            return profile(captioner, filter, samples, run.settings.max_pixels)

        # The first batch is start-up: the filter encodes its grey, and a GPU meets new shapes.
        first = runtime.batch_size if runtime.device.type == "cuda" else 1
        for images in (first, runtime.batch_size):
            parts, flop = runtime.in_batches(range(images), profile_batch)[-1]
        started = time.perf_counter()
        for _, error in run_here(worker, [shard.index for shard in run.shards]):
            raise CapfiltError(f"the benchmark failed ({describe(error)})")
        rate = count / (time.perf_counter() - started)
    size = captioner.model.vision.config.image_size
    return SetupTiming(
        runtime.precision, size, runtime.batch_size, rate, parts, flop, product_rate(runtime)
    )


def describe_machine(runtime: Runtime) -> str:
    parts = [
        *([torch.cuda.get_device_name(runtime.device)] if runtime.device.type == "cuda" else []),
        torch.cpu.get_capabilities().get("cpu_name", "CPU"),
        f"{torch.get_num_threads()} threads",
        f"torch {torch.__version__}",
        f"transformers {transformers.__version__}",
    ]
    return ", ".join(parts)
