"""The run directory: where everything lives, and what is done (docs/run-directory.md)."""

import logging
import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, Literal, get_args

from capfilt.errors import UsageError, describe
from capfilt.io.damage import DamagedFile, parsed
from capfilt.io.journal import Journal
from capfilt.io.storage import UNFINISHED, Location
from capfilt.records import Entry, Shard
from capfilt.redaction import redacted
from capfilt.settings.exporting import Format
from capfilt.settings.group import AUTO
from capfilt.settings.reading import ReadSettings
from capfilt.store.migrations import FORMAT_VERSION
from capfilt.store.ownership import (
    DECISIONS,
    RESULT_FILES,
    TOP,
    Ledger,
    label,
)
from capfilt.store.passes import Pass
from capfilt.store.receipts import ResultFolder
from capfilt.store.recorded import PLAN, STATE, Recorded, is_run, listing, parse_plan
from capfilt.store.statefiles import StateFiles

STATE_FILE = f"work/{STATE}"

Stage = Literal["annotate", "describe", "select", "export"]
log = logging.getLogger("capfilt")


class RunDir:
    def __init__(self, root: Location) -> None:
        self.root, self.work = root, root / "work"
        self.files, self.exists = StateFiles(self.work), is_run(root)
        state, plan = None, None
        if self.exists:
            state = self.files.read(STATE, lambda stored: Recorded.parse(stored, root))
            plan = self.files.read(PLAN, lambda rows: parse_plan(rows) or None)
        read = {STATE: state, PLAN: plan} if self.exists else {}
        self.lost = [name for name, value in read.items() if value is None]
        """The state files of which neither copy can be read."""
        self._recorded = state or Recorded()
        self.settings, self.shards = self._recorded.settings, plan or []
        self.captions, self.scores = self._recorded.captions, self._recorded.scores
        self.pictures = dict(self._recorded.pictures)
        """The image passes, by name. One that the settings don't need may lack some shards."""
        self.whole_samples = self._recorded.whole_samples
        """If the plan is only a trial's: about how many samples the input has."""
        self.precision_chooser = self._recorded.precision_chooser
        self.decisions = ResultFolder(root / DECISIONS, self.work / "selected")
        self.ledger = Ledger(root, self.files, self._presumed_claims)
        self.has_new_tables = False
        """Whether this command has stored any model's work."""
        self._unsaved_failures: dict[str, str] = {}

    @staticmethod
    def existing(root: Location) -> "RunDir":
        run = RunDir(root)
        if not run.exists:
            raise UsageError(f"{root} is not a run directory; start with `capfilt plan` or `run`")
        if run.lost:
            raise UsageError(
                f"{run.work / run.lost[0]} is damaged or missing; give `capfilt run` the inputs "
                "and settings again, and it will take up the stored results"
            )
        return run

    def warn_of_losses(self) -> None:
        for name in self.lost:
            file = self.work / name
            log.warning("%s is damaged or missing, and is made again from this command", file)

    def save(self) -> None:
        """Record the plan and settings. The state file, which makes this a run, comes last."""
        self.ledger.save()
        for shard in self.shards:
            if shard.entries:
                self.files.write(listing(shard), shard.entries)
        self.shards = [replace(s, entries=()) if s.entries else s for s in self.shards]
        plan = [{k: v for k, v in vars(shard).items() if k != "entries"} for shard in self.shards]
        self.files.write(PLAN, plan)
        state = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings.recorded(),
            "captions": self.captions and asdict(self.captions),
            "scores": self.scores and asdict(self.scores),
            "pictures": {name: asdict(of) for name, of in self.pictures.items()},
            "whole_samples": self.whole_samples,
            "precision_chooser": self.precision_chooser,
        }
        self.files.write(STATE, state, indent=2)

    def with_entries(self, shard: Shard) -> Shard:
        """The shard, ready to read: a folder's files are listed apart from the plan."""
        if shard.layout != "files" or shard.entries:
            return shard
        entries = self.files.read(listing(shard), lambda rows: tuple(Entry(*row) for row in rows))
        if not entries:
            raise DamagedFile.at(self.work / listing(shard))
        return replace(shard, entries=entries)

    def _presumed_claims(self) -> dict[str, list[str]]:
        """Format versions 1 and 2 kept no ledger. They wrote what their receipts list and, until
        a kill, wherever the plan led them."""
        if not self.exists:
            return {}
        formats = {*self._recorded.settings.exporting.format, *(self.work / "exported").names()}
        claims = {TOP: sorted(RESULT_FILES[TOP][1])}
        for folder in {DECISIONS, *formats.intersection(RESULT_FILES)}:
            results = self.decisions if folder == DECISIONS else self.output(folder)
            listed = filter(None, (label(folder, name) for name in results.look().listed))
            planned = (shard.stem for shard in self.shards)
            claims[folder] = sorted({*listed, *planned, *RESULT_FILES[folder][1]})
        return claims

    @property
    def is_trial(self) -> bool:
        return self.whole_samples is not None

    @property
    def applied_settings(self) -> dict[str, Any]:
        """The settings behind the current results, which a later `plan` may have run ahead of."""
        applied = self.settings.recorded()
        for done in (self.captions, self.scores):
            applied |= done.settings if done else {}
        return applied | ({"num_captions": 0} if self.scores and not self.captions else {})

    @property
    def passes(self) -> list[Pass]:
        return [of for of in (self.captions, self.scores, *self.pictures.values()) if of]

    @property
    def models(self) -> dict[str, dict[str, Any]]:
        needed = (self.pictures.get(name) for name in self.settings.image_passes)
        passes = filter(None, (self.captions, self.scores, *needed))
        return {role: model for of in passes for role, model in of.models.items()}

    @property
    def score_names(self) -> list[str]:
        """The numbers that the scores' tables hold for a text, beside the margin."""
        passes = (self.captions, self.scores)
        return list(dict.fromkeys(name for of in passes if of for name in of.columns))

    @property
    def captions_wanted(self) -> int:
        """How many of an image's captions are to be chosen, or 0 if they are not candidates."""
        drawn = self.captions.settings if self.captions else {}
        return drawn["num_captions"] if drawn.get("candidates", 1) > 1 else 0

    @property
    def human(self) -> Pass:
        """The trusted set is read and checked, with no model."""
        fields = {"image_field": AUTO, "text_field": self.settings.trusted.human_text_field}
        return Pass("human", "checked", self.settings.to(ReadSettings).flat() | fields)

    def folder(self, of: Pass) -> Location:
        return self.work / of.kind / of.fingerprint

    def table(self, of: Pass, shard: Shard) -> Location:
        return self.folder(of) / of.file_name(shard)

    def journal(self, of: Pass, shard: Shard) -> Journal:
        return Journal(self.work / "answers" / of.fingerprint, shard.stem)

    def having(self, of: Pass | None, shards: Iterable[Shard]) -> list[Shard]:
        """The shards that a pass has finished: one listing, whatever their number."""
        present = self.folder(of).names() if of else set()
        return [shard for shard in shards if of and of.file_name(shard) in present]

    def described(self, shards: list[Shard]) -> list[Shard]:
        """Those that have every image pass that the settings need."""
        for name in self.settings.image_passes:
            shards = self.having(self.pictures.get(name), shards)
        return shards

    def scored(self) -> list[tuple[Shard, Pass]]:
        """The shards that have their scores, in plan order, each with its pass."""
        ready = [
            (shard, of)
            for of, trusted in ((self.scores, False), (self.human, True))
            if of
            for shard in self.having(of, (s for s in self.shards if s.trusted == trusted))
        ]
        return sorted(ready, key=lambda pair: pair[0].index)

    def tables_by_stem(self, of: Pass) -> dict[str, list[Location]]:
        """Every table of a pass, current or made from an earlier state of its input."""
        tables: dict[str, list[Location]] = {}
        for name in sorted(self.folder(of).names()):
            if name.endswith(".parquet"):
                tables.setdefault(name.partition("-")[0], []).append(self.folder(of) / name)
        return tables

    def remove_unfinished(self) -> None:
        """What killed workers have left. Only for a process that has the run to itself."""
        for folder in (self.root, *map(self.folder, self.passes)):
            for name in folder.names():
                if name.startswith(UNFINISHED):
                    (folder / name).remove()

    def make_pending(self, shard: Shard) -> None:
        """For a shard that has changed. Its tables are reused where samples still match."""
        for of in [self.human] if shard.trusted else self.passes[::-1]:
            if (table := self.table(of, shard)).info():
                (table.parent / f"{shard.stem}-changed.parquet").write_bytes(table.read_bytes())
                table.remove()
        self.forget_decisions([shard])

    def forget_decisions(self, shards: Iterable[Shard]) -> None:
        stems = {shard.stem for shard in shards}
        for name in self.decisions.receipts.names():
            if name.partition("-")[0] in stems:
                self.decisions.forget(name.removesuffix(".json"))

    def output(self, format: str) -> ResultFolder:
        return ResultFolder(self.root / format, self.work / "exported" / format)

    def exported_stems(self) -> set[str]:
        """The shards that have anything in any output, current or not."""
        stems: set[str] = set()
        for format in get_args(Format):
            output = self.output(format)
            receipts = [receipt for receipt in output.read_receipts().values() if receipt]
            stems.update(stem for receipt in receipts for stem in receipt.get("inputs", ()))
            listed = {name for receipt in receipts for name in receipt["files"]}
            if self.ledger.without_receipt(format, output.folder.names() - listed, listed):
                return {shard.stem for shard in self.shards} | stems  # Its receipt is lost.
        return stems

    def record_failure(self, stage: Stage, shard: Shard, error: Exception) -> None:
        log.error("shard %s failed: %s", shard.name, describe(error), extra={"error": error})
        self._unsaved_failures[shard.name] = describe(error)
        with suppress(OSError):  # The failure may be a full disk.
            record = {"shard": shard.name, "url": shard.url, "cause": describe(error)}
            record["traceback"] = "".join(traceback.format_exception(error))
            (self.work / "errors" / f"{shard.stem}.{stage}.json").write_json(redacted(record))

    def clear_failures(self, stage: Stage, shards: Iterable[Shard]) -> None:
        errors = self.work / "errors"
        for name in errors.names() & {f"{shard.stem}.{stage}.json" for shard in shards}:
            (errors / name).remove()

    def failures(self) -> dict[str, str]:
        """Shard name -> cause."""
        errors, planned = self.work / "errors", {shard.stem: shard for shard in self.shards}
        failed = {}
        for name in sorted(errors.names()):
            if shard := planned.get(name.partition(".")[0]):
                cause = parsed(errors / name, lambda record: redacted(str(record["cause"])))
                failed[shard.name] = cause or f"the record of why, {errors / name}, is damaged"
        return failed | self._unsaved_failures
