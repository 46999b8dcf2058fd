"""Compares what the selection calls for with what each output folder holds."""

from collections.abc import Iterator, Sequence

from capfilt.pipeline.export.names import file_names
from capfilt.pipeline.export.packs import Pack, make_packs, text_slots
from capfilt.pipeline.export.portions import portions
from capfilt.records import fingerprint
from capfilt.settings.exporting import ExportSettings, Format
from capfilt.store.claims import Claims
from capfilt.store.decisions import Selected
from capfilt.store.outputs import INDEX, OutputFolder, Receipt
from capfilt.store.run import Run
from capfilt.store.stamps import UNKNOWN, Depth
from capfilt.writers.registry import WRITERS


class Output:
    """One format's folder."""

    def __init__(self, run: Run, format: Format, packs: list[Pack], depth: Depth) -> None:
        claimed = Claims(run)[format]
        self.store = OutputFolder.of(run, format)
        self.contents = contents = self.store.look(depth, beside=claimed)
        self.index = contents.receipts.get(INDEX)
        self.shards = {id: receipt for id, receipt in contents.receipts.items() if id != INDEX}
        self.done = {pack.id: receipt for pack in packs if (receipt := contents.whole(pack.id))}
        self.old = [receipt for id, receipt in self.shards.items() if id not in self.done]
        """The output shards that are of another selection, or have been changed."""
        self.strays = contents.without_receipt(claimed, WRITERS[format].suffixes)
        """Files of capfilt's whose receipt is lost. Any of the inputs may be in them."""
        if self.strays:
            inputs = dict.fromkeys(shard.stem for shard in run.shards)
            self.old.append(Receipt("strays", dict.fromkeys(self.strays, UNKNOWN), inputs=inputs))

    @property
    def covered(self) -> str:
        """What an index says that it covers, if it is of these output shards."""
        return fingerprint(sorted(self.shards))

    @property
    def has_index(self) -> bool:
        index = self.index
        return bool(index and not index.is_outdated and index.notes["covers"] == self.covered)


class Survey:
    """Which packs each format has, and which it lacks. The formats share their export options."""

    def __init__(
        self,
        run: Run,
        selection: list[Selected],
        depth: Depth = "sizes",
        options: ExportSettings | None = None,
        formats: Sequence[Format] = (),
    ) -> None:
        self.run, self.options = run, options or run.settings.exporting
        self.is_asked = options is None
        self.formats = formats or self.options.format
        self.slots = text_slots(selection, self.options)
        kept = portions(run, selection, self.options)
        self.packs = make_packs(kept, self.options, self.slots, file_names(run, kept, self.options))
        self.look(depth)

    def look(self, depth: Depth) -> None:
        self.outputs = {f: Output(self.run, f, self.packs, depth) for f in self.formats}
        self.old = [(f, receipt) for f, output in self.outputs.items() for receipt in output.old]
        self.pending = [pack for pack in self.packs if self.lacking(pack)]

    def lacking(self, pack: Pack) -> list[Format]:
        return [format for format, output in self.outputs.items() if pack.id not in output.done]

    @property
    def is_current(self) -> bool:
        return not (self.pending or self.old)

    @property
    def pairs_written(self) -> int:
        receipts = next(iter(self.outputs.values())).done
        return sum(receipts[pack.id].pairs for pack in self.packs if not self.lacking(pack))

    @property
    def pairs_outdated(self) -> int:
        """In the format that has the most."""
        return max(sum(old.pairs for old in output.old) for output in self.outputs.values())


def unasked_surveys(run: Run, selection: list[Selected], depth: Depth) -> Iterator[Survey]:
    """One for each format that is still in RUN though it is no longer asked for, with the options
    that it was written with."""
    asked = run.settings.exporting
    for format in WRITERS:
        store = OutputFolder.of(run, format)
        if format not in asked.format and store.ids() and store.folder.names():
            index = store.receipt(INDEX)
            options = index.notes["options"] if index else {"format": format, "text_only": False}
            yield Survey(run, selection, depth, asked.changed(**options), [format])
