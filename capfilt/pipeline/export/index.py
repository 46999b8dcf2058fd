"""Writes the files that cover all of a format's shards: its card, and lists such as sizes.json."""

import logging

from capfilt.pipeline.export.card import dataset_card
from capfilt.pipeline.export.survey import INDEX, Output, Survey
from capfilt.pipeline.summary import Summary
from capfilt.records import fingerprint
from capfilt.settings.exporting import Format
from capfilt.store.ownership import CARD, RESULT_FILES, label
from capfilt.store.staging import Staging
from capfilt.store.state import RunDir
from capfilt.writers.base import OutputShard
from capfilt.writers.registry import WRITERS

log = logging.getLogger("capfilt")


def write_indexes(run: RunDir, survey: Survey, summary: Summary) -> None:
    if run.settings.exporting.keep_names and "folder" not in survey.outputs:
        log.warning("--keep-names applies only to --format folder")
    for format, output in survey.outputs.items():
        if output.old:
            log.warning(
                "%s keeps output from before, until what replaces it can be written whole",
                output.results.folder,
            )
        # With a shard's rows or receipt damaged, new lists would say less than the old ones.
        if not (output.strays or output.pieces.keys() & output.contents.damage.keys()):
            write_index(run, format, output, survey, summary)
        if not output.old:
            tidy(run, format, output)


def write_index(
    run: RunDir, format: Format, output: Output, survey: Survey, summary: Summary
) -> None:
    """It covers what the folder holds, old or new."""
    staging, ids = Staging(output.results, run.work), sorted(output.pieces)
    writer = WRITERS[format](staging.staged.folder, run.settings.exporting, survey.slots)
    shards = [
        OutputShard(
            id.partition("-")[0],
            output.results.fragment(id),
            receipt["files"],
            receipt["samples" if "samples" in receipt else "pairs"],
        )
        for id, receipt in sorted(output.pieces.items(), key=lambda p: int(p[0].partition("-")[0]))
    ]
    card = dataset_card(format, writer, shards, summary, outdated=len(output.old))
    id = f"{INDEX}{fingerprint(ids, card)}"
    for other, receipt in output.contents.whole(output.indexes).items():
        # If a failure has left every shard as it was, what was said of them still holds.
        if receipt.get("covers") == output.covered and (other == id or output.old):
            return
    run.ledger.claim(format, RESULT_FILES[format][1])
    files = writer.finish(shards)
    (writer.folder / CARD).write_bytes(card.encode())
    receipt = staging.stamp(id, {"files": [*files, CARD], "covers": output.covered})
    # With no checksum to go by, the card that is there may have been edited.
    unknown = {"files": [], "checksums": {CARD: ""}}
    old = {other: unknown | own for other, own in output.indexes.items()} or {INDEX: unknown}
    staging.swap({id: receipt}, old)


def tidy(run: RunDir, format: Format, output: Output) -> None:
    results = output.results
    Staging(results, run.work).keep_only(())
    # Since the survey, only the index may have changed.
    receipts = output.pieces | {id: own for id, own in results.read_receipts(INDEX).items() if own}
    results.tidy(receipts)
    files = (name for receipt in receipts.values() for name in receipt["files"])
    run.ledger.settle(format, {str(label(format, name)) for name in files})
