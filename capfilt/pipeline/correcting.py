"""The last step of a selection: a person's corrections are laid over the stored decisions.

They are no part of a decision's id. A new one takes no new selection, and rewrites only the
decisions that it changes.
"""

import logging
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from capfilt.io.images import checksum
from capfilt.io.tables import read_table, to_bytes
from capfilt.pipeline.sidecars import take_in_sidecars
from capfilt.rules.columns import LACKS, SCORES
from capfilt.rules.corrected import corrected, is_among
from capfilt.rules.tally import lacking, tally
from capfilt.rules.wishes import is_wanted
from capfilt.store.corrections import CORRECTIONS, Corrections, read_corrections
from capfilt.store.receipts import Receipt
from capfilt.store.state import RunDir

log = logging.getLogger("capfilt")


def correct(run: RunDir, decided: dict[str, Receipt]) -> dict[str, Receipt]:
    """Takes and gives the decisions' receipts, by id."""
    take_in_sidecars(run, decided)
    corrections = read_corrections(run.root)
    decided = {
        id: own if is_corrected(own, corrections) else correct_shard(run, id, own, corrections)
        for id, own in decided.items()
    }
    if len(decided) == len(run.shards):
        mention_absent(run, corrections, decided)
    return decided


def is_corrected(decided: Receipt, corrections: Corrections) -> bool:
    return decided.get("corrections") == corrections.digest


def correct_shard(run: RunDir, id: str, receipt: Receipt, corrections: Corrections) -> Receipt:
    results, (name,) = run.decisions, receipt["files"]
    stored = read_table(results.folder / name)[0]
    table = corrected(stored, corrections, run.settings.selecting.policy)
    if not table.equals(stored, check_metadata=True):
        (results.folder / name).write_bytes(data := to_bytes(table))
        receipt = receipt | tally(table) | {"checksum": checksum(data)}
        receipt = results.stamp(receipt, {name: receipt["checksum"]})
    named = table["checksum"].filter(is_among(table, "checksum", list(corrections.by_picture)))
    present = named.unique().to_pylist()
    wanted = [picture for picture in present if is_wanted(corrections, picture)]
    gaps = [table, *skipped(run, id, wanted)]
    gaps = [own.select(["position", LACKS]) for own in gaps if LACKS in own.column_names]
    noted = {
        "corrections": corrections.digest,
        "corrected": present,
        "samples_lacking": lacking(pa.concat_tables(gaps)) if gaps else {},
    }
    return results.record(id, receipt | noted)


def skipped(run: RunDir, id: str, pictures: list[str]) -> Iterator[pa.Table]:
    """A rule may have kept these from the models, before a person overruled it."""
    shards = (shard for shard in run.shards if id.startswith(f"{shard.stem}-"))
    if pictures and run.scores and not (shard := next(shards)).trusted:
        scores = read_table(run.table(run.scores, shard))[0]
        if LACKS in scores.column_names:
            scores = scores.filter(is_among(scores, "checksum", pictures))
            yield scores.filter((pc.field(LACKS) == SCORES) | pc.field("source").is_null())


def mention_absent(run: RunDir, corrections: Corrections, decided: dict[str, Receipt]) -> None:
    present = {picture for own in decided.values() for picture in own.get("corrected", ())}
    standing = (corrections.of(own) for own in corrections.by_picture if own not in present)
    if absent := [lines[-1].key or lines[-1].checksum for lines in standing if lines]:
        log.warning(
            "%s has corrections of %d pictures that are not in the input, such as %s; they are "
            "kept, and apply if the pictures come back",
            *(run.root / CORRECTIONS, len(absent), absent[0]),
        )
