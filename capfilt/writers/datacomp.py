"""A DataComp subset: the sorted uids of the samples kept, each as two unsigned 64-bit halves."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from capfilt.errors import ShardError
from capfilt.records import CleanSample, Sample
from capfilt.writers.base import Add, OutputShard, Writer

UIDS = "uids.npy"


def uid(sample: Sample) -> bytes | None:
    value = str(sample.metadata.get("uid"))
    return bytes.fromhex(value) if re.fullmatch("[0-9a-fA-F]{32}", value) else None


class DataCompWriter(Writer):
    needs_images = False
    hint = "(a subset has no texts: select it with --policy web)"

    @contextmanager
    def open(self, output: OutputShard) -> Iterator[Add]:
        def add(sample: CleanSample) -> None:
            if not (own := uid(sample.source)):
                raise ShardError(
                    f"sample {sample.source.key} has no 32-digit hex uid; drop --format datacomp"
                )
            uids.write(own)

        with output.fragment.publish() as uids:
            yield add

    def finish(self, outputs: list[OutputShard]) -> list[str]:
        # As big-endian bytes, uids sort as their halves do, and much faster.
        ordered = np.unique(
            np.frombuffer(b"".join(p.fragment.read_bytes() for p in outputs), "S16")
        )
        with (self.folder / UIDS).publish() as file:
            np.save(file, ordered.view(">u8,>u8").astype("u8,u8"))
        return [UIDS]

    def instructions(self, outputs: list[OutputShard]) -> str:
        return (
            f"Pass `{UIDS}` to DataComp's `resharder.py` as the subset. A subset names images, "
            "not texts: it can't carry synthetic captions, so select it with `--policy web`."
        )
