"""Describes the inputs of `--exclude-like`, and notices when they change."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from capfilt.copies import descriptor
from capfilt.errors import ShardError, UsageError, describe
from capfilt.io.prefetch import decoded_batches
from capfilt.progress import Progress
from capfilt.readers.discovery import find_shards
from capfilt.readers.numbering import number_shards
from capfilt.readers.reading import read_shard
from capfilt.records import Shard
from capfilt.settings.reading import InputSettings
from capfilt.store import copies, testsets
from capfilt.store.run import Run
from capfilt.store.testsets import listing, reading, tables_of

NAMES = pa.schema(dict.fromkeys(("shard", "key", "checksum", "problem"), pa.string()))
SCHEMA = pa.schema([*NAMES, *descriptor.SCHEMA])
AT_ONCE = 64

log = logging.getLogger("capfilt")


def describe_test_sets(run: Run, progress: Progress) -> None:
    """Only what is new or changed is read."""
    for test_set in run.settings.selecting.copies.exclude_like:
        earlier = tables_of(run, test_set)
        try:
            shards = number_shards(find_shards(test_set, reading(run), (), run.root))
        except (UsageError, ShardError, OSError) as error:
            if not earlier or not testsets.folder(run).names().issuperset(earlier):
                raise UsageError(f"--exclude-like: {describe(error)}") from error
            log.warning("--exclude-like: %s; its pictures are taken as they were", describe(error))
        else:
            describe_shards(run, test_set, shards, progress)


def describe_shards(run: Run, test_set: str, shards: list[Shard], progress: Progress) -> None:
    folder, how = testsets.folder(run), (descriptor.VERSION, reading(run).identity())
    names = [copies.name_for(s.name, s.url, s.part, s.rows, s.version, how) for s in shards]
    present = folder.names()
    if names == tables_of(run, test_set) and present.issuperset(names):
        return
    progress.start("describing the test set", len(shards), "pictures")
    problems: Counter[str | None] = Counter()
    for shard, name in zip(shards, names, strict=True):
        table = copies.made_once(folder / name, partial(described, shard, reading(run)))
        problems.update(table["problem"].to_pylist())
        progress.advance(1, len(table))
    usable = problems.pop(None, 0)
    causes = ", ".join(f"{count} {problem}" for problem, count in problems.items())
    if not usable:
        raise UsageError(
            f"--exclude-like {test_set} has no usable picture ({causes or 'it is empty'}); "
            "--exclude-like-image-field and --exclude-like-image-root say where they are"
        )
    if problems:
        log.warning("--exclude-like %s: left out %s", test_set, causes)
    listing(run, test_set).write_json(names)


def described(shard: Shard, settings: InputSettings) -> pa.Table:
    # A picture counts even if its texts or metadata are no use.
    samples = (replace(s, problem=None) if s.image else s for s in read_shard(shard, settings))

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in decoded_batches(samples, [descriptor.describe], settings.max_pixels, AT_ONCE):
            rows = [
                {"shard": shard.name, "key": image.sample.key, "checksum": image.checksum}
                | image.views.get(descriptor.describe, {"problem": image.sample.problem})
                for image in batch
            ]
            yield pa.RecordBatch.from_pylist(rows, SCHEMA)

    try:
        return pa.Table.from_batches(batches(), SCHEMA)
    except ShardError as error:  # To go on without it would let its pictures through.
        raise UsageError(f"--exclude-like can't read {shard.url}: {describe(error)}") from error
