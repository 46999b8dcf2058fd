"""Compares what an output shard holds with what the decisions keep."""

from collections.abc import Iterator
from itertools import islice

from capfilt.errors import ShardError
from capfilt.formats.output import OutputShard
from capfilt.formats.readback import READERS, Pair
from capfilt.rundir.damage import UNREADABLE
from capfilt.rundir.receipts import Receipt, file_checksum
from capfilt.rundir.state import RunDir
from capfilt.settings.exporting import Format
from capfilt.stages.export.joining import kept_texts, rows_by_sample
from capfilt.stages.export.packing import Pack
from capfilt.stages.export.replacing import describe_pack
from capfilt.stages.export.survey import Survey

SELF_CONTAINED = ("webdataset", "parquet")


def decided_pairs(run: RunDir, pack: Pack, format: Format) -> Iterator[Pair]:
    for piece in pack.slices:
        samples = (
            (image_id, id, texts)
            for rows in rows_by_sample(run, piece.of)
            for image_id, own in [kept_texts(rows, piece.of.shard, run.settings.exporting)]
            for id, texts in own.items()
        )
        for image_id, id, texts in islice(samples, piece.start, piece.stop):
            if format == "blip-json":
                yield from ((image_id, text.text) for text in texts)
            else:
                yield ("", "") if format == "datacomp" else (id, texts[0].text)


def matches_decisions(run: RunDir, pack: Pack, format: Format, receipt: Receipt) -> bool:
    results, decided = run.output(format), list(decided_pairs(run, pack, format))
    written = OutputShard(pack.name, results.fragment(pack.id), receipt["files"], pack.samples)
    try:
        return list(READERS[format](results.folder, written)) == decided
    except (ShardError, *UNREADABLE):
        return False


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
            results.record(pack.id, results.stamp(receipt, checksums))
        else:
            results.record(
                pack.id, receipt | {"checksums": dict.fromkeys(names, ""), "versions": {}}
            )
    return bool(old)
