"""Where the descriptions of the test sets of `--exclude-like` are, in RUN/work/copies."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from capfilt.io.damage import DamagedFile, parsed
from capfilt.io.storage import Location
from capfilt.io.tables import read_table
from capfilt.records import fingerprint
from capfilt.settings.reading import NO_FIELD, InputSettings
from capfilt.store import copies
from capfilt.store.run import Run


def folder(run: Run) -> Location:
    return copies.folder(run, "tests")


def reading(run: Run) -> InputSettings:
    """How the test sets are read. The run's fields, globs and shard size are about its input."""
    of_input, given = run.settings.reading, run.settings.selecting.copies
    return InputSettings(
        image_field=given.exclude_like_image_field,
        image_root=given.exclude_like_image_root,
        text_field=NO_FIELD,
        encoding=of_input.encoding,
        max_pixels=of_input.max_pixels,
        max_member_bytes=of_input.max_member_bytes,
    )


def listing(run: Run, test_set: str) -> Location:
    name = fingerprint(copies.FORMAT_VERSION, test_set, reading(run).identity())
    return folder(run) / f"{name}.json"


def tables_of(run: Run, test_set: str) -> list[str]:
    """The names of its tables, as the test set was last seen."""
    return parsed(listing(run, test_set), list) or []


def all_tables(run: Run) -> list[str]:
    test_sets = run.settings.selecting.copies.exclude_like
    return [name for test_set in test_sets for name in tables_of(run, test_set)]


def all_files(run: Run) -> tuple[Location, ...]:
    for test_set in run.settings.selecting.copies.exclude_like:
        if not tables_of(run, test_set):
            raise DamagedFile.at(listing(run, test_set))
    return tuple(folder(run) / name for name in all_tables(run))


def read_all(files: Sequence[Location]) -> Iterator[pa.Table]:
    for file in files:
        try:
            yield read_table(file)[0].filter(pc.field("problem").is_null())
        except DamagedFile:
            file.remove()  # So that the next command describes its pictures again.
            raise
