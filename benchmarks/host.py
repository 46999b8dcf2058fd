"""How many images a second capfilt can bring to a model, and how many it can export.

    python -m benchmarks.host PHOTOS... [--images 8000] [--shards 16] [--rounds 3] [--only STEP]

PHOTOS is any input with JPEG photos. They are repeated to fill the shards, each time with other
bytes, so that none is taken for a copy. The rounds alternate, and each figure is their median.
"""

import argparse
import io
import itertools
import os
import resource
import shutil
import statistics
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import capfilt
from capfilt.backends import base
from capfilt.backends.blip.pixels import QuickSquash
from capfilt.io.images import Squash
from capfilt.io.storage import Location
from capfilt.pipeline.annotate.step import annotate
from capfilt.pipeline.resolve.step import for_models
from capfilt.progress import SILENT
from capfilt.records import SYNTHETIC, Text
from capfilt.store.state import read_run
from tests import helpers
from tests.own_models import INSTANT

SIDE = 384
CORES = len(os.sched_getaffinity(0))


class Instant(base.CaptionBackend, base.ScoreBackend):
    """Asks for BLIP's view of each image, and answers at once."""

    def __init__(self, spec: "InstantSpec", device: str | None) -> None:
        self.runtime, self.views = spec.runtime(device), [spec.view]

    def caption(self, batch: base.Batch) -> list[list[Text]]:
        return [[Text(SYNTHETIC, "a photo of something")] for _ in batch.images]

    def score(self, batch: base.Batch, texts: Sequence[Sequence[Text]]) -> list[list[base.Scores]]:
        return [[{base.MARGIN: 1.0} for _ in own] for own in texts]


@dataclass(frozen=True)
class InstantSpec(base.CaptionerSpec, base.ScorerSpec):
    view: Squash

    def identify(self) -> base.Identity:
        return base.Identity([], {}, {})

    def load(self, device: str | None = None) -> Instant:
        return Instant(self, device)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def cost_of(work: Callable[[], object]) -> Cost:
    def cpu() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    started, used = time.perf_counter(), cpu()
    work()
    return Cost(time.perf_counter() - started, cpu() - used)


def write_shards(photos: list[str], folder: Path, images: int, shards: int) -> list[Path]:
    found = [s for s in helpers.read(photos) if s.texts and (s.image or b"")[:2] == b"\xff\xd8"]
    pixels = statistics.mean(np.prod(Image.open(io.BytesIO(s.image)).size) / 1e6 for s in found)
    kilobytes = statistics.mean(len(sample.image) / 1000 for sample in found)
    print(f"{len(found)} photos, of {pixels:.2f} megapixels and {kilobytes:.0f} kB; {CORES} cores")
    samples, tars = enumerate(itertools.cycle(found)), []
    for index in range(shards):
        members = []
        for number, sample in itertools.islice(samples, images // shards):
            # Decoders stop at the end of the picture, so what follows changes only the checksum.
            members += [(f"{number}.jpg", sample.image + b"%d" % number)]
            members += [(f"{number}.txt", f"{sample.texts[0]} {number}")]
        tars.append(helpers.write_tar(folder / f"{index:05d}.tar", members))
    return tars


def bare_loop(tars: list[Path]) -> float:
    """Reads, decodes and resizes, and neither checks nor stores anything. Returns its CPU time."""
    started = time.process_time()
    for tar in tars:
        with tarfile.open(tar) as archive:
            for member in archive:
                data = archive.extractfile(member).read()
                if member.name.endswith(".jpg"):
                    image = Image.open(io.BytesIO(data)).convert("RGB")
                    np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    return time.process_time() - started


def bare(pool: ProcessPoolExecutor, tars: list[Path]) -> Cost:
    """One loop on each core, in processes that have started already."""
    started = time.perf_counter()
    cpu_seconds = sum(pool.map(bare_loop, [tars[core::CORES] for core in range(CORES)]))
    return Cost(time.perf_counter() - started, cpu_seconds)


def host(tars: list[Path], folder: Path, resize: type[Squash] = QuickSquash) -> Cost:
    """The stage that `run` gives to the models, in one process, with its checks and its tables."""
    shutil.rmtree(folder, ignore_errors=True)
    capfilt.plan(tars, folder, **INSTANT)
    run, models = for_models(read_run(Location.of(folder)), caption=True, score=True)
    spec = InstantSpec("instant", run.settings, resize(SIDE))
    models = replace(models, captioner=spec, scorer=spec)
    cost = cost_of(lambda: annotate(run, models, SILENT))
    assert len(run.scored()) == len(tars), run.failed
    return cost


def export(run: Path, *flags: str) -> Cost:
    """The whole command, start-up included."""
    for folder in ("webdataset", "work/exported"):
        shutil.rmtree(run / folder, ignore_errors=True)
    command = helpers.command("export", run, *flags)
    return cost_of(lambda: subprocess.run(command, check=True, capture_output=True))


def compare(ways: dict[str, Callable[[], Cost]], images: int, rounds: int) -> None:
    """The others are set against the first."""
    costs = [[way() for way in ways.values()] for _ in range(rounds)]
    medians = np.median(costs, axis=0)
    for name, (seconds, cpu_seconds) in zip(ways, medians, strict=True):
        print(
            f"{name}: {images / seconds:,.0f} images a second (x {medians[0][0] / seconds:.2f}), "
            f"{1000 * cpu_seconds / images:.2f} ms of CPU each",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+")
    for name, default in {"images": 8000, "shards": 16, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--only", choices=["feeding", "export"])
    given = parser.parse_args()
    images = given.images // given.shards * given.shards
    with tempfile.TemporaryDirectory() as folder:
        tars = write_shards(given.photos, Path(folder), images, given.shards)
        run = Path(folder, "run")
        if given.only == "export":
            host(tars, run)
        else:
            with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
                bare(pool, tars[:CORES])  # These two warm up, so that no import is timed.
                host(tars[:1], run)
                ways = {
                    "bare Pillow loop": partial(bare, pool, tars),
                    "host, as for a GPU": partial(host, tars, run),
                    "host, with Pillow's resize": partial(host, tars, run, Squash),
                }
                compare(ways, images, given.rounds)
        if given.only != "feeding":
            capfilt.select(run)
            for flags in ([], ["--repack=1700"]):  # Its shards begin in the middle of the input's.
                commands = [[*flags, f"--workers={workers}"] for workers in (1, 2)]
                ways = {" ".join(["export", *own]): partial(export, run, *own) for own in commands}
                compare(ways, images, given.rounds)


if __name__ == "__main__":
    main()
