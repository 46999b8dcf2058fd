"""Compares what an output shard holds with what the decisions keep."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from capfilt.errors import ShardError
from capfilt.io.damage import UNREADABLE
from capfilt.io.images import checksum
from capfilt.pipeline.export.joining import embeddings, kept_texts, rows_by_sample
from capfilt.pipeline.export.packing import Pack
from capfilt.pipeline.export.replacing import describe_pack
from capfilt.pipeline.export.survey import OldPiece, Survey
from capfilt.settings.exporting import Format
from capfilt.store.receipts import Receipt, file_checksum
from capfilt.store.state import RunDir
from capfilt.writers.base import OutputShard
from capfilt.writers.embeddings import is_first_of_image
from capfilt.writers.folder import sidecar
from capfilt.writers.readback import READERS, Pair

SELF_CONTAINED = ("webdataset", "parquet", "embeddings")


def decided_pairs(run: RunDir, pack: Pack, format: Format) -> Iterator[Pair]:
    for piece in pack.slices:
        samples = (
            (rows[0]["position"], image_id, id, texts)
            for rows in rows_by_sample(run, piece.of)
            for image_id, own in [kept_texts(rows, piece.of.shard, run.settings.exporting)]
            for id, texts in own.items()
        )
        vectors = embeddings(run, piece.of.shard) if format == "embeddings" else {}
        for position, image_id, id, texts in islice(samples, piece.start, piece.stop):
            if format == "embeddings":
                if position in vectors and is_first_of_image(id, image_id):
                    yield id, ""
            elif format == "blip-json":
                yield from ((image_id, text.text) for text in texts)
            else:
                yield ("", "") if format == "datacomp" else (id, texts[0].text)


def matches_decisions(run: RunDir, pack: Pack, format: Format, receipt: Receipt) -> bool:
    results, decided = run.output(format), list(decided_pairs(run, pack, format))
    written = OutputShard(pack.name, results.fragment(pack.id), receipt["files"], pack.samples)
    try:
        found = list(READERS[format](results.folder, written))
    except (ShardError, *UNREADABLE):
        return False
    # Format versions 1 to 3 put the trigger in front of a text that had it, too.
    prefix = f"{run.settings.exporting.trigger}, "
    return len(found) == len(decided) and all(
        pair in ((id, text), (id, prefix + text))
        for pair, (id, text) in zip(found, decided, strict=True)
    )


def sidecar_checksums(run: RunDir, format: Format, id: str) -> dict[str, str]:
    """Of the texts as they were written, to tell which the user has edited since."""
    results = run.output(format)
    if format == "folder":
        with suppress(*UNREADABLE):
            pairs = READERS[format](results.folder, OutputShard("", results.fragment(id), [], 0))
            return {f"{sample}.txt": checksum(sidecar(text)) for sample, text in pairs}
    return {}


def with_sidecars(run: RunDir, piece: OldPiece) -> Receipt:
    """Its receipt. Where that has no checksums, a sidecar is unknown unless the rows tell."""
    if "checksums" in piece.receipt:
        return piece.receipt
    unknown = dict.fromkeys(piece.receipt["files"], "")
    return piece.receipt | {"checksums": unknown | sidecar_checksums(run, piece.format, piece.id)}


def stamp_old_receipts(run: RunDir, survey: Survey) -> bool:
    """Format versions 1 and 2 noted no checksums, so their output is read back, once. Returns
    whether there was any."""
    old = [
        (pack, format, output.results, receipt)
        for format, output in survey.outputs.items()
        for pack in survey.packs
        if (receipt := output.done.get(pack.id)) and "checksums" not in receipt
    ]
    for pack, format, results, receipt in old:
        fragment = results.fragment(pack.id)
        names = receipt["files"] + ([] if format in SELF_CONTAINED else [fragment.name])
        receipt = describe_pack(pack, receipt["files"], receipt["pairs"])
        if matches_decisions(run, pack, format, receipt):
            checksums = {name: file_checksum(results.locate(name)) for name in names}
            receipt = results.stamp(receipt, checksums)
            for name, written in sidecar_checksums(run, format, pack.id).items():
                if written != checksums[name]:
                    receipt["checksums"][name], receipt["versions"][name] = written, ""
            results.record(pack.id, receipt)
        else:
            results.record(
                pack.id, receipt | {"checksums": dict.fromkeys(names, ""), "versions": {}}
            )
    return bool(old)
