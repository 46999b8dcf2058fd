"""What capfilt costs apart from its models, as a dataset grows. Linux only.

    python -m benchmarks.scale [samples] [shards] [threshold] [whole_run] [row_group] [limits]

The models are tiny and random. Every figure is of a whole command, start-up included.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from capfilt.io.storage import Location
from capfilt.io.tables import read_table, to_bytes
from capfilt.readers.reading import open_dataset, read_dataset
from capfilt.settings.reading import InputSettings
from capfilt.store.state import read_run
from tests import helpers

MEMORY_CAP = 4 * 10**9


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def measure(*arguments: object, memory_cap: int | None = None, status: int = 0) -> Cost:
    def cap() -> None:
        if memory_cap:
            resource.setrlimit(resource.RLIMIT_AS, (memory_cap, memory_cap))

    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        child = subprocess.Popen(
            helpers.command(*arguments), stdout=log, stderr=log, preexec_fn=cap
        )
        _, ending, usage = os.wait4(child.pid, 0)
        if os.waitstatus_to_exitcode(ending) != status:
            log.seek(0)
            sys.exit(log.read().decode())
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1024)


def tiny_models(folder: Path) -> list[str]:
    """Made in another process: a child's peak memory starts from its parent's."""
    script = (
        "import sys; from tests import tiny; "
        "tiny.save_captioner(sys.argv[1]); tiny.save_itm(sys.argv[2])"
    )
    paths = [folder / "captioner", folder / "itm"]
    subprocess.run([sys.executable, "-c", script, *paths], check=True, capture_output=True)
    return helpers.flags(
        {"captioner": paths[0], "filter": paths[1], "max_length": 12, "batch_size": 250}
    )


def copies(folder: Path, shards: int, samples_each: int) -> Path:
    first = helpers.write_tar(folder / "00000.tar", helpers.sample_members(range(samples_each)))
    for index in range(1, shards):
        os.link(first, folder / f"{index:05d}.tar")
    return folder


def scored_run(data: Path, run: Path, models: list[str]) -> None:
    """All shards are alike, so the first one's stored results can stand for the others'."""
    measure("run", data / "00000.tar", "-o", run, *models)
    (run / "report.html").unlink()  # Or every selection would bring it up to date.
    measure("plan", data, "-o", run)
    stored = read_run(Location.of(run))
    for done in (stored.captions, stored.scores):
        for shard in stored.shards[1:]:
            os.link(stored.table(done, stored.shards[0]).url, stored.table(done, shard).url)


def samples(folder: Path, models: list[str]) -> None:
    costs = []
    for shards in (10, 100):
        data = copies(folder / f"data-{shards}", shards, 1000)
        costs.append(measure("run", data, "-o", folder / f"run-{shards}", "--threshold=0", *models))
        print(f"run, {shards * 1000:,} samples: {costs[-1]}")
    few, many = costs
    print(
        f"time x {many.seconds / few.seconds:.1f}, memory {many.megabytes / few.megabytes - 1:+.1%}"
    )


def shards(folder: Path, models: list[str]) -> None:
    data, run = copies(folder / "data", 10_000, 1), folder / "run"
    print(f"plan, 10,000 shards: {measure('plan', data, '-o', folder / 'planned')}")
    scored_run(data, run, models)
    print(f"first select and export: {measure('run', data, '-o', run, '--threshold=0')}")
    print(f"status: {measure('status', run)}")
    print(f"rerun with nothing to do: {measure('run', data, '-o', run)}")


def threshold(folder: Path, models: list[str]) -> None:
    scored_run(copies(folder / "data", 1000, 1000), folder / "run", models)
    measure("select", folder / "run")
    print(
        f"new threshold, 1,000,000 samples: {measure('select', folder / 'run', '--threshold=0.3')}"
    )


def whole_run(folder: Path, models: list[str]) -> None:
    """A tenth of the images and texts are copies: half of these of the same few, half of any."""
    scored_run(copies(folder / "data", 5000, 1000), run := folder / "run", models)
    stored, rng = read_run(Location.of(run)), np.random.default_rng(0)
    table = read_table(stored.table(stored.scores, stored.shards[0]))[0]
    sample, rows = table["position"].to_numpy(), len(table)

    def identities(shard: int, count: int) -> np.ndarray:
        options = [
            np.arange(count) + shard * count,
            *(rng.integers(n, size=count) for n in (50, 5000 * count)),
        ]
        return np.choose(rng.choice(3, count, p=[0.9, 0.05, 0.05]), options)

    for shard in stored.shards:
        columns = {
            "checksum": [f"{n:032x}" for n in identities(shard.index, 1000)[sample].tolist()],
            "text": [
                f"a text of about the length that web texts have, number {n}"
                for n in identities(shard.index, rows).tolist()
            ],
            "margin": rng.normal(0, 4, rows).astype(np.float32),
        }
        own = pa.table({name: table[name] for name in table.column_names} | columns)
        stored.table(stored.scores, shard).write_bytes(to_bytes(own))
    rules = ["--drop-duplicates", "--max-repeats=10", "--keep-fraction=0.3"]
    print(f"select {' '.join(rules)}, {rows * 5000:,} rows: {measure('select', run, *rules)}")
    chosen = measure("select", run, "--policy=web-else-synthetic")
    print(f"the same with --policy=web-else-synthetic: {chosen}")
    print(f"its report: {measure('report', run)}, {(run / 'report.html').stat().st_size:,} bytes")


def row_group(folder: Path, models: list[str]) -> None:
    """Reading alone, which the models' time would hide."""
    seconds = []
    for rows in (10_000, 100_000):
        images = (helpers.jpeg(0) + b"%d" % row for row in range(rows))
        table = pa.table({"jpg": list(images), "caption": ["a text"] * rows})
        pq.write_table(table, path := folder / f"{rows}.parquet", row_group_size=rows)
        started, settings = time.perf_counter(), InputSettings()
        assert sum(1 for _ in read_dataset(open_dataset(path, settings), settings)) == rows
        seconds.append(time.perf_counter() - started)
        print(f"reading one row group of {rows:,}, shard by shard: {seconds[-1]:.2f} s")
    print(f"time x {seconds[1] / seconds[0]:.1f}")


def limits(folder: Path, models: list[str]) -> None:
    """Each input has one good sample. It is made in another process, like the models."""
    subprocess.run([sys.executable, "-m", "benchmarks.oversized", folder / "in"], check=True)
    inputs = {path.name: path for path in (folder / "in").iterdir() if path.suffix != ".jpg"}
    inputs = {"clean.tar": inputs.pop("clean.tar")} | dict(sorted(inputs.items()))
    for name, path in (inputs | {"braces": "{a,b}" * 40 + ".tar"}).items():
        arguments = ("run", path, "-o", folder / name, "--threshold=0", *models)
        cost = measure(*arguments, memory_cap=MEMORY_CAP, status=2 * (name == "braces"))
        written = sum(tar.stat().st_size for tar in (folder / name).glob("webdataset/*.tar"))
        print(f"{name} under a 4 GB cap: {cost}, {written:,} bytes written")


def main() -> None:
    benchmarks = {
        benchmark.__name__: benchmark
        for benchmark in (samples, shards, threshold, whole_run, row_group, limits)
    }
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            benchmarks[name](Path(folder), tiny_models(Path(folder)))


if __name__ == "__main__":
    main()
