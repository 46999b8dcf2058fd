"""Describes the inputs of `--exclude-like`, and notices when they change."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from capfilt.copies import descriptor
from capfilt.errors import ShardError, UsageError, describe
from capfilt.io.damage import DamagedFile, parsed
from capfilt.io.prefetch import decoded_batches
from capfilt.io.storage import Location
from capfilt.pipeline.copies import stored
from capfilt.pipeline.plan import absolute
from capfilt.progress import Progress
from capfilt.readers.discovery import find_shards
from capfilt.readers.numbering import number_shards
from capfilt.readers.reading import read_shard
from capfilt.records import Shard, fingerprint
from capfilt.settings.reading import NO_FIELD, InputSettings
from capfilt.store.state import RunDir

TESTS = "tests"
NAMES = pa.schema(dict.fromkeys(("shard", "key", "checksum", "problem"), pa.string()))
SCHEMA = pa.schema([*NAMES, *descriptor.SCHEMA])
AT_ONCE = 64

log = logging.getLogger("capfilt")


def describe_test_sets(run: RunDir, progress: Progress) -> None:
    """Only what is new or changed is read. Call it before the run's settings are saved."""
    given = run.settings.selecting.copies
    run.settings = run.settings.changed(
        exclude_like=tuple(map(absolute, given.exclude_like)),
        exclude_like_image_root=absolute(given.exclude_like_image_root),
    )
    for test_set in run.settings.selecting.copies.exclude_like:
        earlier = tables_of(run, test_set)
        try:
            shards = number_shards(find_shards(test_set, reading(run), (), run.root))
        except (UsageError, ShardError, OSError) as error:
            if not earlier or not stored.folder(run, TESTS).names().issuperset(earlier):
                raise UsageError(f"--exclude-like: {describe(error)}") from error
            log.warning("--exclude-like: %s; its pictures are taken as they were", describe(error))
        else:
            describe_shards(run, test_set, shards, progress)


def describe_shards(run: RunDir, test_set: str, shards: list[Shard], progress: Progress) -> None:
    folder, how = stored.folder(run, TESTS), (descriptor.VERSION, reading(run).identity())
    names = [stored.name_for(s.name, s.url, s.part, s.rows, s.version, how) for s in shards]
    present = folder.names()
    if names == tables_of(run, test_set) and present.issuperset(names):
        return
    progress.start("describing the test set", len(shards), "pictures")
    problems: Counter[str | None] = Counter()
    for shard, name in zip(shards, names, strict=True):
        table = stored.made_once(folder / name, partial(described, shard, reading(run)))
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
    (folder / listing(run, test_set)).write_json(names)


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


def reading(run: RunDir) -> InputSettings:
    """The run's fields, globs and shard size are about its own input."""
    own, given = run.settings.reading, run.settings.selecting.copies
    return InputSettings(
        image_field=given.exclude_like_image_field,
        image_root=given.exclude_like_image_root,
        text_field=NO_FIELD,
        encoding=own.encoding,
        max_pixels=own.max_pixels,
        max_member_bytes=own.max_member_bytes,
    )


def listing(run: RunDir, test_set: str) -> str:
    return f"{fingerprint(stored.FORMAT_VERSION, test_set, reading(run).identity())}.json"


def tables_of(run: RunDir, test_set: str) -> list[str]:
    """Their names, as the test set was last seen."""
    return parsed(stored.folder(run, TESTS) / listing(run, test_set), list) or []


def all_tables(run: RunDir) -> list[str]:
    return [
        name for own in run.settings.selecting.copies.exclude_like for name in tables_of(run, own)
    ]


def all_files(run: RunDir) -> tuple[Location, ...]:
    folder = stored.folder(run, TESTS)
    for test_set in run.settings.selecting.copies.exclude_like:
        if not tables_of(run, test_set):
            raise DamagedFile.at(folder / listing(run, test_set))
    return tuple(folder / name for name in all_tables(run))
