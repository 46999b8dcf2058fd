"""What a person has said of a run's pairs, as data to train on."""

import logging
from collections.abc import Iterator
from random import Random

import pyarrow as pa
import pyarrow.compute as pc

from capfilt.backends.base import MARGIN
from capfilt.backends.ensemble.recipe import Recipe
from capfilt.errors import ShardError, UsageError, describe
from capfilt.io import images
from capfilt.io.storage import Location
from capfilt.io.tables import read_table, write_rows
from capfilt.readers.reading import read_shard
from capfilt.records import Shard
from capfilt.rules.apply_corrections import NetEffect, Row
from capfilt.rules.corrected import is_among
from capfilt.rules.corrections import Corrections
from capfilt.rules.scores import probability
from capfilt.settings.reading import ReadSettings
from capfilt.store.audit import read_audit
from capfilt.store.corrections import read_corrections
from capfilt.store.run import Run
from capfilt.train.ensemble.examples import Example
from capfilt.train.ensemble.fitting import Fitting

PAIRS = pa.schema({"image": pa.binary(), "text": pa.list_(pa.string())})

log = logging.getLogger("capfilt")


def save_corrected(run: Run, file: Location) -> None:
    """As Parquet: each picture with the texts that a person has written, chosen or kept for it."""
    corrections = read_corrections(run.root)
    wanted = {
        checksum
        for checksum, lines in corrections.by_picture.items()
        if any(vouched(corrections, checksum, key) for key in {line.key for line in lines})
    }
    if not wanted:
        raise UsageError(
            f"{run.root} has no corrected captions; make some with `capfilt review`, or name one "
            f"of its outputs, such as {run.root / 'webdataset'}, to train on all that it kept"
        )
    found: dict[str, set[str]] = {}
    with write_rows(file, PAIRS) as rows:
        for checksum, key, image in pictures(run, wanted):
            known = found.setdefault(checksum, set())
            if texts := [text for text in vouched(corrections, checksum, key) if text not in known]:
                rows.add({"image": image, "text": texts}, len(image))
                known.update(texts)
    if not found:
        raise UsageError(f"none of the corrected pictures is in the input of {run.root} any more")
    if lost := len(wanted - found.keys()):
        log.warning("left out %d corrected pictures that are no longer in the input", lost)


def vouched(corrections: Corrections, checksum: str, key: str | None) -> list[str]:
    effect = NetEffect(corrections.of(checksum, key))
    return [] if effect.picture == "drop" else list(effect.kept)


def pictures(run: Run, wanted: set[str]) -> Iterator[tuple[str, str, bytes]]:
    """Checksum, key and bytes. A shard whose scores show that it has none of them is not read."""
    scored = dict(run.scored())
    for shard in run.shards:
        if of := scored.get(shard):
            table = read_table(run.table(of, shard))[0]
            if not pc.any(is_among(table, "checksum", list(wanted))).as_py():
                continue
        reading = of.reading if of else run.settings.to(ReadSettings)
        yield from (found for found in pictures_of(run, shard, reading) if found[0] in wanted)


def pictures_of(run: Run, shard: Shard, reading: ReadSettings) -> Iterator[tuple[str, str, bytes]]:
    try:
        for sample in read_shard(run.with_entries(shard), reading):
            if sample.image:
                yield images.checksum(sample.image), sample.key, sample.image
    except (ShardError, OSError) as error:
        log.warning("can't read all of %s: %s", shard.name, describe(error))


def marked(run: Run, start: Recipe) -> Fitting:
    """The run's marks, with the signals that it has stored. No model is needed."""
    if not (marks := read_audit(run.root).marks):
        raise UsageError(
            f"{run.root} has no marks; mark some pairs right or wrong in `capfilt review`, or give "
            "a trusted set and --ensemble"
        )
    names, checksums = {mark.shard for mark in marks.values()}, [checksum for checksum, _ in marks]
    examples, unmarked, rng = {}, list[Row](), Random(0)
    for shard, of in run.scored():
        if shard.name in names and not shard.trusted:
            table = read_table(run.table(of, shard))[0].filter(pc.field(MARGIN).is_valid())
            for row in table.filter(is_among(table, "checksum", checksums)).to_pylist():
                if mark := marks.get((row["checksum"], row["text"])):
                    examples[mark.pair] = as_example(row, mark.right, start)
            rejected = table.filter(pc.field(MARGIN) < 0)
            drawn = rng.sample(range(len(rejected)), min(len(rejected), len(marks)))
            unmarked += rejected.take(pa.array(drawn, pa.int64())).to_pylist()
    if unscored := len(marks) - len(examples):
        log.warning("left out %d marks of texts that the run has no scores for", unscored)
    rng.shuffle(unmarked)
    anchors = [
        as_example(row, float(probability([row[MARGIN]])[0]), start)
        for row in unmarked
        if (row["checksum"], row["text"]) not in marks
    ]
    return Fitting(start, list(examples.values()), anchors)


def as_example(row: Row, right: float, start: Recipe) -> Example:
    return Example.of(row["checksum"], row["text"], row, right, start)
