"""The worker of `export`. It writes output shards under `work/staged`, and replaces nothing."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from capfilt.errors import ShardError, UsageError
from capfilt.executors import Seat, Worker, is_full_disk
from capfilt.executors.outcome import attempt
from capfilt.pipeline.export.joining import Cursor
from capfilt.pipeline.export.packing import Pack
from capfilt.pipeline.export.replacing import describe_pack
from capfilt.progress import Progress
from capfilt.records import Shard
from capfilt.settings.exporting import Format
from capfilt.store.staging import Staging
from capfilt.store.state import RunDir
from capfilt.writers.base import OutputShard
from capfilt.writers.registry import WRITERS

Job = Sequence[Pack]


class Failure(NamedTuple):
    shard: Shard
    """The input that it is reported under."""
    error: Exception


class PacksFailed(ShardError):
    """The job's other packs are written, unless the disk is full."""

    failures: dict[str, Failure]
    """By the pack's id."""


@dataclass(frozen=True)
class Order:
    """All that a worker has to know. It travels to other processes and machines."""

    run: RunDir
    slots: Mapping[str, int]
    jobs: Sequence[Job]
    formats: Mapping[str, Sequence[Format]]
    """By a pack's id: those that it is still to be written in."""

    def __call__(self, seat: Seat, progress: Progress) -> Worker:
        """In a process of the worker's own."""
        warnings.filterwarnings("ignore", module=r"PIL\.")
        return PackWriter(self, progress)


class PackWriter:
    def __init__(self, order: Order, progress: Progress) -> None:
        self.order, self.progress = order, progress
        run, settings = order.run, order.run.settings.exporting
        self.stagings = {f: Staging(run.output(f), run.work) for f in settings.format}
        self.writers = {
            format: WRITERS[format](staging.staged.folder, settings, order.slots)
            for format, staging in self.stagings.items()
        }
        with_images = any(writer.needs_images for writer in self.writers.values())
        self.cursor = Cursor(run, with_images and not settings.text_only)

    def __call__(self, job: int, upcoming: int | None = None) -> None:
        packs, failures = self.order.jobs[job], {}
        samples = sum(pack.samples for pack in packs)
        for pack in packs:
            error = attempt(partial(self.write, pack))
            self.progress.advance(pack.samples / samples, 0 if error else pack.samples)
            if isinstance(error, UsageError):
                raise error
            if error:
                failures[pack.id] = Failure(self.being_read(pack), error)
                if is_full_disk(error):
                    break
        if failures:
            failed = PacksFailed()
            failed.failures = failures
            raise failed

    def write(self, pack: Pack) -> None:
        """Its receipts say that it is whole, to the process that shares out the work or, after a
        kill, to the next one."""
        shards = {
            format: OutputShard(
                pack.name, self.stagings[format].staged.fragment(pack.id), [], pack.samples
            )
            for format in self.order.formats[pack.id]
        }
        pairs = 0
        with ExitStack() as opened:
            sinks = [opened.enter_context(self.writers[f].open(own)) for f, own in shards.items()]
            for piece in pack.slices:
                for sample in self.cursor.take(piece):
                    for add in sinks:
                        add(sample)
                    pairs += len(sample.texts)
        for format, shard in shards.items():
            staging = self.stagings[format]
            receipt = staging.stamp(pack.id, describe_pack(pack, shard.files, pairs) | shard.notes)
            staging.staged.record(pack.id, receipt)

    def being_read(self, pack: Pack) -> Shard:
        sources = [piece.of for piece in pack.slices]
        return next((own for own in sources if own is self.cursor.at), sources[0]).shard
