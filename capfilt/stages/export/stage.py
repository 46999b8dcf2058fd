"""`export`: writes the kept samples in every format asked for, reading the input once."""

from contextlib import ExitStack

from capfilt.errors import ChangedInput, UsageError
from capfilt.executors.local import run_each
from capfilt.formats import datacomp
from capfilt.formats.output import OutputShard
from capfilt.formats.writers import WRITERS
from capfilt.io.storage import Location, for_each
from capfilt.progress import Progress
from capfilt.records import fingerprint
from capfilt.rundir.state import RunDir
from capfilt.settings.exporting import Format
from capfilt.stages.export.card import CARD, dataset_card
from capfilt.stages.export.joining import Cursor
from capfilt.stages.export.packing import Pack, make_packs, text_slots
from capfilt.stages.plan import first_of_run
from capfilt.stages.select import Selected
from capfilt.stages.summary import Summary


class Export:
    """What the current selection and settings call for, and how much of it is there."""

    def __init__(self, run: RunDir, selection: list[Selected]) -> None:
        self.run, settings = run, run.settings.exporting
        self.packs = make_packs(selection, settings)
        self.outputs = {format: run.output(format) for format in settings.format}
        ids = [pack.id for pack in self.packs]
        self.done = {format: output.finished(ids) for format, output in self.outputs.items()}
        slots = text_slots(selection, settings)
        self.writers = {
            f: WRITERS[f](output.folder, settings, slots) for f, output in self.outputs.items()
        }

    def lacking(self, pack: Pack) -> list[Format]:
        return [format for format, done in self.done.items() if pack.id not in done]

    @property
    def pending(self) -> list[Pack]:
        return [pack for pack in self.packs if self.lacking(pack)]

    @property
    def pairs_written(self) -> int:
        receipts = next(iter(self.done.values()))
        return sum(receipts[pack.id]["pairs"] for pack in self.packs if not self.lacking(pack))

    def write(self, progress: Progress) -> None:
        run, todo = self.run, self.pending
        self.require_inputs()
        run.clear_failures("export", [shard for shard, _ in run.scored()])
        if not todo:
            return
        for format, output in self.outputs.items():
            output.keep_only(self.done[format])
        with_images = any(writer.needs_images for writer in self.writers.values())
        cursor = Cursor(run, with_images and not run.settings.exporting.text_only)
        progress.start("exporting", len(todo))
        for failed, error in run_each(lambda pack: self.write_pack(pack, cursor, progress), todo):
            sources = [piece.of for piece in failed.slices]
            shard = (cursor.at if cursor.at and cursor.at in sources else sources[0]).shard
            run.record_failure("export", shard, error)
            if isinstance(error, ChangedInput):
                run.make_pending(shard)

    def require_inputs(self) -> None:
        """An output whose input is gone may be the only copy, and must not make way for nothing."""
        replaced = (r for f, output in self.outputs.items() for r in output.others(self.done[f]))
        stems = {stem for receipt in replaced for stem in receipt.get("inputs", ())}
        shards = [self.run.with_entries(shard) for shard in self.run.shards if shard.stem in stems]
        sources = [Location(url) for url in sorted({url for s in shards for url in s.image_files})]
        for source, info in zip(sources, for_each(Location.info, sources), strict=True):
            if not info:
                raise UsageError(
                    f"the input {source} is gone, so the output stays as it is; restore it, or "
                    "give up its results with `capfilt run --prune`"
                )

    def write_pack(self, pack: Pack, cursor: Cursor, progress: Progress) -> None:
        shards = {format: self.output_shard(format, pack, []) for format in self.lacking(pack)}
        pairs = 0
        with ExitStack() as opened:
            sinks = [opened.enter_context(self.writers[f].open(own)) for f, own in shards.items()]
            for piece in pack.slices:
                for sample in cursor.take(piece):
                    for add in sinks:
                        add(sample)
                    pairs += len(sample.texts)
                progress.advance(
                    (piece.stop - piece.start) / pack.samples, piece.stop - piece.start
                )
        for format, shard in shards.items():
            inputs = [piece.of.shard.stem for piece in pack.slices]
            receipt = {"files": shard.files, "pairs": pairs, "inputs": inputs}
            self.done[format][pack.id] = self.outputs[format].record(pack.id, receipt)

    def output_shard(self, format: Format, pack: Pack, files: list[str]) -> OutputShard:
        return OutputShard(pack.name, self.outputs[format].fragment(pack.id), files, pack.samples)

    def finish(self, summary: Summary) -> None:
        """Write each format's card and index files, and clear out whatever else is left."""
        for format, output in self.outputs.items():
            writer, done = self.writers[format], self.done[format]
            written = [pack for pack in self.packs if pack.id in done]
            shards = [self.output_shard(format, pack, done[pack.id]["files"]) for pack in written]
            card = dataset_card(format, writer, shards, summary)
            index_id = f"index-{fingerprint(sorted(done), card)}"
            index = output.finished([index_id])
            output.keep_only(done | index)
            if not index:
                files = writer.finish(shards)
                (output.folder / CARD).write_bytes(card.encode())
                output.record(index_id, {"files": [*files, CARD]})


def check_formats(run: RunDir) -> None:
    """Refuse, before any work, a format that this input can't give."""
    if "datacomp" in run.settings.exporting.format:
        sample = next((sample for sample in first_of_run(run) if not sample.problem), None)
        if sample and not datacomp.uid(sample):
            raise UsageError(
                "--format datacomp needs a uid of 32 hex digits in each sample; "
                f"the fields found are {', '.join(sample.fields)}"
            )
