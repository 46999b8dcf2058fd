"""A DataComp subset: the sorted uids of the samples kept, each as two unsigned 64-bit halves."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from capfilt.errors import ShardError
from capfilt.records import Sample
from capfilt.writers.base import Add, OutputShard, Pair, Writer
from capfilt.writers.samples import CleanSample, KeptSample

UIDS = "uids.npy"


def uid(sample: Sample) -> str | None:
    value = str(sample.metadata.get("uid"))
    return value if re.fullmatch("[0-9a-fA-F]{32}", value) else None


class DataCompWriter(Writer):
    suffixes = ()
    index_files = (UIDS,)
    needs_images = False
    hint = "(a subset has no texts: select it with --policy web)"

    @contextmanager
    def open(self, output: OutputShard) -> Iterator[Add]:
        def add(sample: CleanSample) -> None:
            if not (digits := uid(sample.source)):
                raise ShardError(
                    f"sample {sample.key} has no 32-digit hex uid; drop --format datacomp"
                )
            output.rows.append(digits)

        yield add

    def pairs_of(self, sample: KeptSample) -> list[Pair]:
        """A subset has neither ids nor texts, so only the number of its samples can be checked."""
        return [("", "")]

    def read_back(self, output: OutputShard) -> list[Pair]:
        return [("", "")] * len(output.rows)

    def finish(self, outputs: list[OutputShard], rows: Iterable[str]) -> None:
        # As big-endian bytes, uids sort as their halves do, and much faster.
        ordered = np.unique(np.fromiter(map(bytes.fromhex, rows), "S16"))
        with (self.folder / UIDS).publish() as file:
            np.save(file, ordered.view(">u8,>u8").astype("u8,u8"))

    def instructions(self, outputs: list[OutputShard]) -> str:
        return (
            f"Pass `{UIDS}` to DataComp's `resharder.py` as the subset. A subset names images, "
            "not texts: it can't carry synthetic captions, so select it with `--policy web`."
        )
