"""Whether time and memory grow in step with the number of pictures in a folder. Linux only.

    python -m benchmarks.growth [--sizes 2000 20000]

The models are instant, so the figures are capfilt's own. Each is of one call of the API, in a
process of its own. Its seconds start once capfilt is imported. What the call imports, such as
torch for a first run, still counts, and hides the growth at small sizes.
"""

import argparse
import logging
import multiprocessing
import random
import re
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

import capfilt

SUBFOLDER, RENAMED_SUBFOLDER = "10_dog", "20_dog"
MODELS = {"captioner": "benchmarks.growth:Captioner", "filter": "benchmarks.growth:Filter"}
NAMED_FOLDER = {"format": ["folder"], "keep_names": True}


class Captioner:
    name = "instant captioner 1"

    def caption(self, images: list[Image.Image]) -> list[str]:
        return [f"a corner in the colour {image.getpixel((0, 0))}" for image in images]


class Filter:
    """It keeps the web texts alone, so that each picture is written once."""

    name = "instant filter 1"

    def score(self, images: list[Image.Image], texts: list[list[str]]) -> list[list[float]]:
        return [[0.9 if "dog" in text else 0.1 for text in some] for some in texts]


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    megabytes: float
    outcome: str


def cpu_seconds() -> float:
    """Of this process, and of any workers that have ended."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def peak_megabytes() -> float:
    """Of this process. Its `ru_maxrss` would start from its parent's peak."""
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1024


def timed(command: str, *paths: Path, **options: Any) -> Cost:
    logging.getLogger("capfilt").setLevel(logging.ERROR)
    function = getattr(capfilt, command)
    cpu_before, started = cpu_seconds(), time.perf_counter()
    try:
        summary = function(*paths, **options)
        outcome = f"{summary.pairs_written:,} pairs written"
        if summary.shards_failed:
            outcome += f", {len(summary.shards_failed):,} SHARDS FAILED"
    except capfilt.UsageError as error:
        outcome = f"REFUSED: {str(error)[:200]}"
    return Cost(
        cpu_seconds() - cpu_before, time.perf_counter() - started, peak_megabytes(), outcome
    )


def in_new_process(function: Any, *arguments: Any, **options: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


def measure(command: str, *paths: Path, **options: Any) -> Cost:
    return in_new_process(timed, command, *paths, **options)


def write_pictures(folder: Path, count: int, are_copies: bool) -> Path:
    (folder / SUBFOLDER).mkdir(parents=True)
    for number in range(count):
        pixels = random.Random(0 if are_copies else number).randbytes(4 * 4 * 3)
        picture = Image.frombytes("RGB", (4, 4), pixels).resize((32, 32))
        picture.save(path := folder / SUBFOLDER / f"{number:06d}.jpg")
        path.with_suffix(".txt").write_text(f"dog number {number}\n")
    return folder


def export_after_edits(run: Path) -> Cost:
    for sidecar in (run / "folder").rglob("*.txt"):
        sidecar.write_text(f"my dog, in picture {sidecar.stem}\n")
    cost, corrections = measure("export", run), run / "corrections.jsonl"
    lines = 0
    if corrections.exists():
        with corrections.open("rb") as file:
            lines = sum(1 for _ in file)
    return cost._replace(outcome=f"{cost.outcome}, {lines:,} lines in corrections.jsonl")


def export_after_renaming(run: Path) -> Cost:
    (run / "folder" / SUBFOLDER).rename(run / "folder" / RENAMED_SUBFOLDER)
    cost = measure("export", run)
    pictures = sum(1 for _ in (run / "folder").rglob("*.jpg"))
    return cost._replace(outcome=f"{cost.outcome}, {pictures:,} pictures in the folder")


def measurements(folder: Path, count: int) -> Iterator[tuple[str, Cost]]:
    photos, named = write_pictures(folder / "photos", count, are_copies=False), folder / "named"
    yield "first run", measure("run", photos, folder / "plain", **MODELS)
    yield (
        "first run, with --format folder --keep-names",
        measure("run", photos, named, **MODELS, **NAMED_FOLDER),
    )
    yield "that run again, with nothing to do", measure("run", photos, named)
    yield "export, after every sidecar was edited", export_after_edits(named)
    copies = write_pictures(folder / "copies", count, are_copies=True)
    measure("run", copies, folder / "copied", **MODELS, **NAMED_FOLDER)
    yield "the same, where all pictures are copies of one", export_after_edits(folder / "copied")
    measure("run", photos, folder / "renamed", **MODELS, **NAMED_FOLDER)
    yield "export, after the subfolder was renamed", export_after_renaming(folder / "renamed")


def show(costs: dict[int, Cost], idle: float) -> None:
    figures = {
        count: (cost.cpu_seconds, cost.wall_seconds, cost.megabytes, cost.megabytes - idle)
        for count, cost in costs.items()
    }
    for count, row in figures.items():
        print(f"{count:>10,}", *(f"{value:>10.2f}" for value in row), "", costs[count].outcome)
    (few, small), (many, large) = figures.items()
    ratios = (
        f"x {after / before:.1f}" if before > 0 else "-"
        for before, after in zip((few, *small), (many, *large), strict=True)
    )
    print(*(f"{ratio:>10}" for ratio in ratios), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs=2, type=int, default=[2000, 20_000], metavar="PICTURES")
    few, many = parser.parse_args().sizes
    if not 0 < few < many:
        parser.error("--sizes takes two positive numbers, the smaller first")
    idle = in_new_process(peak_megabytes)
    print(f"an idle process that has imported capfilt: {idle:.0f} MB\n")
    print(*(f"{title:>10}" for title in ("pictures", "CPU s", "wall s", "peak MB", "above idle")))
    with tempfile.TemporaryDirectory() as folder:
        both = (measurements(Path(folder, str(count)), count) for count in (few, many))
        for (title, small), (_, large) in zip(*both, strict=True):
            print(f"\n{title}")
            show({few: small, many: large}, idle)


if __name__ == "__main__":
    main()
