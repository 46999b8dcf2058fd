"""`export`: writes the kept samples in every format asked for, reading the input once."""

from collections import deque
from contextlib import ExitStack

from capfilt.errors import CapfiltError, ChangedInput, ShardError, UsageError
from capfilt.executors import is_full_disk
from capfilt.executors.local import run_each
from capfilt.formats import datacomp
from capfilt.formats.output import OutputShard
from capfilt.formats.writers import WRITERS
from capfilt.progress import Progress
from capfilt.rundir.damage import report_damage
from capfilt.rundir.ownership import DECISIONS, RESULT_FILES, in_the_way
from capfilt.rundir.staging import EDITABLE, Staging
from capfilt.rundir.state import RunDir
from capfilt.stages.conditions import require_no_loss
from capfilt.stages.export.joining import Cursor, clean_samples
from capfilt.stages.export.packing import Pack
from capfilt.stages.export.readback import stamp_old_receipts, with_sidecars
from capfilt.stages.export.replacing import Exchange, describe_pack, exchanges
from capfilt.stages.export.survey import Survey
from capfilt.stages.plan import first_of_run
from capfilt.stages.select import Selected


def export(run: RunDir, selection: list[Selected], progress: Progress, prune: bool) -> Survey:
    """Returns what the output folders hold afterwards."""
    for format in WRITERS:
        Staging(run.output(format), run.work).finish_swap()
    survey = Survey(run, selection, "touched")
    if stamp_old_receipts(run, survey):
        survey = Survey(run, selection, "touched")
    for output in survey.outputs.values():
        for file in output.damaged_files:
            if not (file.name.endswith(EDITABLE) and file.info()):  # It may be an edit.
                report_damage(file)
    run.clear_failures("export", [selected.shard for selected in selection])
    if survey.is_current:
        return survey
    Export(run, selection, survey, progress, prune).write()
    return Survey(run, selection, "touched")


class Export:
    def __init__(
        self,
        run: RunDir,
        selection: list[Selected],
        survey: Survey,
        progress: Progress,
        prune: bool,
    ) -> None:
        self.run, self.survey, self.progress, self.prune = run, survey, progress, prune
        self.selected = {own.shard.stem: own for own in selection}
        settings, pending = run.settings.exporting, survey.pending
        numbers = {number for pack in pending for number in (pack.name, *pack.inputs)}
        try:
            for format in survey.outputs:
                run.ledger.claim(format, numbers)
        except UsageError as error:  # With --repack, the names are known only after selecting.
            raise CapfiltError(str(error)) from None
        self.stagings = {f: Staging(own.results, run.work) for f, own in survey.outputs.items()}
        self.staged = {
            format: staging.keep_only(pack.id for pack in pending if format in survey.lacking(pack))
            for format, staging in self.stagings.items()
        }
        self.writers = {
            format: WRITERS[format](staging.staged.folder, settings, survey.slots)
            for format, staging in self.stagings.items()
        }
        with_images = any(writer.needs_images for writer in self.writers.values())
        self.cursor = Cursor(run, with_images and not settings.text_only)
        self.is_disk_full = False

    def write(self) -> None:
        run, old = self.run, self.survey.old
        given_up = run.failures() if self.prune else {}
        awaited = {s.stem for s in run.shards if s.name not in given_up} - self.selected.keys()
        # Rules that compare shards give other results without one of them.
        is_partial = run.settings.selecting.compares_shards and any(
            awaited.intersection(piece.inputs) for piece in old
        )
        possible = [e for e in exchanges(self.survey, is_partial) if not awaited & e.old_inputs]
        if packs := sum(len(exchange.packs) for exchange in possible):
            self.progress.start("exporting", packs)
        for exchange in possible:
            if (self.prune or self.is_harmless(exchange)) and self.stage(exchange):
                self.swap(exchange)
            if self.is_disk_full:
                return

    def is_harmless(self, exchange: Exchange) -> bool:
        """Whether the inputs of its old output could all give that output again."""
        inputs = [self.selected[s] for s in sorted(exchange.old_inputs) if s in self.selected]
        then = {k: v for old in exchange.old for k, v in old.receipt.get("conditions", {}).items()}

        def check(selected: Selected) -> None:
            require_no_loss(selected.shard, selected.receipt, then.get(selected.shard.stem))
            if not selected.receipt["samples_kept"]:  # Nothing else will read it.
                deque(clean_samples(self.run, selected, with_images=False), maxlen=0)

        failures = list(run_each(check, inputs))
        for selected, error in failures:
            self.fail(selected, error)
        return not failures

    def stage(self, exchange: Exchange) -> bool:
        """Whether the old output may go now."""
        is_whole, must_wait = True, len(exchange.packs) > 1
        for pack, error in run_each(lambda pack: self.write_pack(pack, must_wait), exchange.packs):
            sources, reading = [piece.of for piece in pack.slices], self.cursor.at
            self.fail(reading if reading and reading in sources else sources[0], error)
            is_whole = False
        return is_whole or (self.prune and not self.is_disk_full)

    def write_pack(self, pack: Pack, must_wait: bool) -> None:
        """One that `must_wait` for others gets a receipt, so that a kill does not lose it."""
        shards = {
            format: OutputShard(
                pack.name, self.stagings[format].staged.fragment(pack.id), [], pack.samples
            )
            for format in self.survey.lacking(pack)
            if pack.id not in self.staged[format]
        }
        if not shards:
            self.progress.advance(1)
            return
        pairs = 0
        with ExitStack() as opened:
            sinks = [opened.enter_context(self.writers[f].open(own)) for f, own in shards.items()]
            for piece in pack.slices:
                for sample in self.cursor.take(piece):
                    for add in sinks:
                        add(sample)
                    pairs += len(sample.texts)
                count = piece.stop - piece.start
                self.progress.advance(count / pack.samples, count)
        for format, shard in shards.items():
            staging, output = self.stagings[format], self.survey.outputs[format]
            if taken := output.foreign.intersection(shard.files):
                raise ShardError(str(in_the_way(output.results.folder / min(taken))))
            receipt = staging.stamp(pack.id, describe_pack(pack, shard.files, pairs))
            self.staged[format][pack.id] = receipt
            if must_wait:
                staging.staged.record(pack.id, receipt)

    def swap(self, exchange: Exchange) -> None:
        for format, staging in self.stagings.items():
            staged = self.staged[format]
            new = {pack.id: staged.pop(pack.id) for pack in exchange.packs if pack.id in staged}
            old = {p.id: with_sidecars(self.run, p) for p in exchange.old if p.format == format}
            if new or old:
                staging.swap(new, old)

    def fail(self, selected: Selected, error: Exception) -> None:
        self.run.record_failure("export", selected.shard, error)
        self.is_disk_full |= is_full_disk(error)
        if isinstance(error, ChangedInput):
            self.run.make_pending(selected.shard)


def check_formats(run: RunDir) -> None:
    """Refuse, before any work, a format that this input can't give or that has no room."""
    for folder in (DECISIONS, *run.settings.exporting.format):
        labels = [*RESULT_FILES[folder][1], *(shard.stem for shard in run.shards)]
        run.ledger.require_free(folder, labels)
    if "datacomp" in run.settings.exporting.format:
        sample = next((sample for sample in first_of_run(run) if not sample.problem), None)
        if sample and not datacomp.uid(sample):
            raise UsageError(
                "--format datacomp needs a uid of 32 hex digits in each sample; "
                f"the fields found are {', '.join(sample.fields)}"
            )
