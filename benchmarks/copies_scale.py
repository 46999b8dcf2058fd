"""How the search for copies grows with the number of pictures.

    python -m benchmarks.copies_scale PHOTOS OTHERS... [--counts 100000 1000000] [--crowd N]

PHOTOS and an edited copy of each are hidden among stand-ins. A stand-in's vectors and sketch are
drawn from a Gaussian fitted to those of OTHERS, and it has the thumbnail of one of them. One in
a hundred is a copy of another. `--crowd` adds so many different copies of the first photo.
"""

import argparse
import multiprocessing
import pickle
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa

from benchmarks.copies import families, files_of, show
from benchmarks.edits import EDITS, cropped, jpeg, recompressed
from capfilt.copies.descriptor import (
    DIMENSIONS,
    VECTOR_LENGTH,
    WINDOWS,
    as_bytes,
    describe,
    opened,
    unit,
)
from capfilt.copies.pile import described
from capfilt.copies.search import find_pairs
from capfilt.io.images import checksum, decode
from capfilt.settings.copies import LEAST_LIKENESS

SHARD, COPIES_EACH = 2000, 20
# The edits that `normal` is meant to see through.
KINDS = [edit for name, edit in EDITS.items() if name != "watermarked"]


def table_of(files):
    return pa.Table.from_pylist([{"checksum": checksum(f)} | describe(decode(f)) for f in files])


class StandIns:
    def __init__(self, real):
        rows = real.select(["vectors", "sketch"]).to_pylist()
        values = np.array([np.frombuffer(row["vectors"] + row["sketch"], np.int8) for row in rows])
        self.mean = values.mean(0, dtype=np.float32)
        covariance = np.cov(values.T) + np.eye(values.shape[1])
        self.mixing = np.linalg.cholesky(covariance).T.astype(np.float32)
        self.thumbnails = real["thumbnail"].combine_chunks()
        self.recompressed = [
            jpeg(opened(thumbnail), 50) for thumbnail in self.thumbnails.to_pylist()
        ]
        self.seconds = 0

    def tables(self, count):
        random = np.random.default_rng(0)
        for start in range(0, count, SHARD):
            began = time.perf_counter()
            table = self.table(min(SHARD, count - start), random)
            self.seconds += time.perf_counter() - began
            yield table

    def table(self, count, random):
        noise = random.standard_normal((count, len(self.mean)), np.float32)
        lenders = random.integers(len(self.thumbnails), size=count)
        copies = min(COPIES_EACH, count // 2)
        noise[:copies] = noise[count - copies :] + 0.2 * noise[:copies]
        thumbnails = self.thumbnails.take(lenders).to_pylist()
        thumbnails[:copies] = [self.recompressed[lender] for lender in lenders[count - copies :]]
        vectors, sketches = np.hsplit(self.mean + noise @ self.mixing, [len(WINDOWS) * DIMENSIONS])
        vectors = VECTOR_LENGTH * unit(vectors.reshape(count, len(WINDOWS), -1))
        columns = {
            "checksum": [random.bytes(16).hex() for _ in range(count)],
            "vectors": [vector.tobytes() for vector in as_bytes(vectors)],
            "sketch": [sketch.tobytes() for sketch in as_bytes(sketches)],
            "thumbnail": thumbnails,
        }
        return pa.table(columns | dict.fromkeys(["content_width", "content_height"], [400] * count))


def measure(count, prepared):
    """Time one search. Call it in a new process, so that the peak memory is this search's."""
    photos, copies, crowd, stand_ins = pickle.loads(prepared.read_bytes())
    hidden = [photos, copies, crowd] if crowd else [photos, copies]

    def tables():
        yield from stand_ins.tables(count - sum(map(len, hidden)))
        yield from hidden

    began, least = time.perf_counter(), LEAST_LIKENESS["normal"]
    pairs = find_pairs(tables())
    found = families(pairs, least, photos) == families(pairs, least, copies)
    seconds = time.perf_counter() - began - stand_ins.seconds
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    survivors = len(set(families(pairs, least, crowd))) if crowd else ""
    return f"{count:,}", f"{seconds:.0f} s", f"{peak:.0f} MiB", f"{found.mean():.1%}", survivors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("others", nargs="+")
    parser.add_argument("--counts", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--crowd", type=int, default=0)
    parser.add_argument("--limit", type=int, help="the most pictures read from OTHERS")
    arguments, random = parser.parse_args(), Random(0)
    files = list(files_of(arguments.photos))
    copies = (jpeg(edit(decode(file), random)) for file, edit in zip(files, cycle(KINDS)))
    (small := decode(files[0])).thumbnail((160, 160))
    crops = (cropped(small, random, random.uniform(0, 0.15)) for _ in range(arguments.crowd))
    crowd = (jpeg(recompressed(crop, random)) for crop in crops)
    stand_ins = StandIns(described(table_of(islice(files_of(arguments.others), arguments.limit))))
    show("pictures", "time", "peak memory", "hidden copies found", "survivors of the crowd")
    show(*["---"] * 5)
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder, "prepared")
        prepared.write_bytes(pickle.dumps([*map(table_of, (files, copies, crowd)), stand_ins]))
        for count in arguments.counts:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                show(*pool.submit(measure, count, prepared).result())


if __name__ == "__main__":
    main()
