"""`export`: writes the kept samples in every format asked for, reading the input once."""

from collections import deque

from capfilt.errors import CapfiltError, ChangedInput, ShardError, UsageError
from capfilt.executors import is_full_disk
from capfilt.executors.local import run_each
from capfilt.io.damage import report_damage
from capfilt.io.storage import REQUESTS_AT_ONCE
from capfilt.pipeline.conditions import require_no_loss
from capfilt.pipeline.export.joining import clean_samples
from capfilt.pipeline.export.packing import Pack
from capfilt.pipeline.export.readback import stamp_old_receipts, with_sidecars
from capfilt.pipeline.export.replacing import Exchange, exchanges
from capfilt.pipeline.export.sharing import WorkerFailure, write_packs
from capfilt.pipeline.export.survey import Survey
from capfilt.pipeline.export.writing import Failure
from capfilt.pipeline.plan import first_of_run
from capfilt.pipeline.select import Selected
from capfilt.progress import Progress
from capfilt.settings.exporting import Format
from capfilt.store.ownership import DECISIONS, RESULT_FILES, in_the_way
from capfilt.store.staging import EDITABLE, Staging
from capfilt.store.state import RunDir
from capfilt.writers import datacomp
from capfilt.writers.registry import WRITERS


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
    """Has the workers stage what is lacking, and alone decides what takes whose place."""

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
        pending = survey.pending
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
        self.exchange_of: dict[str, Exchange] = {}
        """By a pack's id."""
        self.ready: list[Exchange] = []

    def write(self) -> None:
        unwritten = []
        for exchange in self.possible_exchanges():
            if not (self.prune or self.is_harmless(exchange)):
                continue
            self.exchange_of |= {pack.id: exchange for pack in exchange.packs}
            exchange.awaited = {pack.id for pack in exchange.packs}
            if not exchange.packs:
                self.make_ready(exchange)
            for pack in exchange.packs:
                unwritten.append(pack) if self.unstaged(pack) else self.take(pack, None)
        formats = {pack.id: self.unstaged(pack) for pack in unwritten}
        write_packs(self.run, self.survey.slots, unwritten, formats, self.progress, self.take)
        self.swap()

    def possible_exchanges(self) -> list[Exchange]:
        """Those whose old output is of no input that still lacks its decisions."""
        run, old = self.run, self.survey.old
        given_up = run.failures() if self.prune else {}
        awaited = {s.stem for s in run.shards if s.name not in given_up} - self.selected.keys()
        # Rules that compare shards give other results without one of them.
        is_partial = run.settings.selecting.compares_shards and any(
            awaited.intersection(piece.inputs) for piece in old
        )
        return [e for e in exchanges(self.survey, is_partial) if not awaited & e.old_inputs]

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
            self.fail(Failure(selected.shard, error))
        return not failures

    def unstaged(self, pack: Pack) -> list[Format]:
        return [f for f in self.survey.lacking(pack) if pack.id not in self.staged[f]]

    def take(self, pack: Pack, failure: Failure | None) -> None:
        """Its exchange goes ahead once every pack of it is whole or, with `--prune`, given up."""
        if failure := failure or self.collect(pack):
            self.fail(failure)
            for staged in self.staged.values():
                staged.pop(pack.id, None)
            if not self.prune or isinstance(failure, WorkerFailure) or is_full_disk(failure.error):
                return
        exchange = self.exchange_of[pack.id]
        exchange.awaited.remove(pack.id)
        if not exchange.awaited:
            self.make_ready(exchange)

    def collect(self, pack: Pack) -> Failure | None:
        """What is written is for the staged receipts to say, not for the workers."""
        shard = pack.slices[-1].of.shard
        for format in self.survey.lacking(pack):
            staged, output = self.staged[format], self.survey.outputs[format]
            receipt = staged.get(pack.id) or self.stagings[format].staged.receipt(pack.id)
            if not receipt:
                cause = f"its output is not in {self.run.root}; all workers must share it"
                return WorkerFailure(shard, ShardError(cause))
            if taken := output.foreign.intersection(receipt["files"]):
                refusal = in_the_way(output.results.folder / min(taken))
                return Failure(shard, ShardError(str(refusal)))
            try:  # With --keep-names, the files' names are known only now.
                self.run.ledger.claim_files(format, receipt["files"])
            except UsageError as error:
                return Failure(shard, ShardError(str(error)))
            staged[pack.id] = receipt
        return None

    def make_ready(self, exchange: Exchange) -> None:
        """In an object store a move is a copy, so several exchanges are made at once."""
        self.ready.append(exchange)
        if self.run.root.is_local or len(self.ready) == REQUESTS_AT_ONCE:
            self.swap()

    def swap(self) -> None:
        packs = [pack for exchange in self.ready for pack in exchange.packs]
        pieces = [piece for exchange in self.ready for piece in exchange.old]
        self.ready = []
        for format, staging in self.stagings.items():
            staged = self.staged[format]
            new = {pack.id: staged.pop(pack.id) for pack in packs if pack.id in staged}
            old = {p.id: with_sidecars(self.run, p) for p in pieces if p.format == format}
            if new or old:
                staging.swap(new, old)
                staging.staged.forget(*new)

    def fail(self, failure: Failure) -> None:
        self.run.record_failure("export", *failure)
        if isinstance(failure.error, ChangedInput):
            self.run.make_pending(failure.shard)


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
