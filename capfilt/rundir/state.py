"""The run directory: where everything lives, and what is done (docs/run-directory.md)."""

import logging
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from typing import Any, Literal, get_args

from capfilt.errors import UsageError, describe
from capfilt.io.storage import UNFINISHED, Location
from capfilt.records import Entry, Shard
from capfilt.rundir import locks
from capfilt.rundir.journal import Journal
from capfilt.rundir.migrations import FORMAT_VERSION, migrated
from capfilt.rundir.passes import Pass
from capfilt.rundir.receipts import ResultFolder
from capfilt.settings.exporting import Format
from capfilt.settings.group import AUTO
from capfilt.settings.reading import ReadSettings
from capfilt.settings.run import Settings

STATE_FILE = "work/run.json"
REPORT_FILE = "report.html"
RESULTS = ("decisions", "summary.json", REPORT_FILE, *get_args(Format))
# The names that capfilt gives its results. It removes no others.
OUTPUT_FILES = (
    r"\d{5,7}\.(tar|parquet)|\d{5,7}_\d{6,}(_\d+)?\.(jpg|png|webp|txt)"
    r"|README\.md|sizes\.json|metadata\.jsonl|annotations\.json|uids\.npy"
)

Stage = Literal["annotate", "select", "export"]
log = logging.getLogger("capfilt")


class RunDir:
    def __init__(self, root: Location) -> None:
        self.root, self.work = root, root / "work"
        self.exists = (root / STATE_FILE).info() is not None
        state = migrated((root / STATE_FILE).read_json(), root) if self.exists else {}
        self.settings = Settings.build(state.get("settings", {}))
        self.captions = Pass(**state["captions"]) if state.get("captions") else None
        self.scores = Pass(**state["scores"]) if state.get("scores") else None
        self.whole_samples: int | None = state.get("whole_samples")
        """If the plan is only a trial's: about how many samples the input has."""
        plan = (self.work / "plan.json").read_json() if self.exists else []
        self.shards = [Shard(**row | {"rows": row["rows"] and tuple(row["rows"])}) for row in plan]
        self.decisions = ResultFolder(root / "decisions", self.work / "selected", OUTPUT_FILES)
        self._saved = list(self.shards) if self.exists else None
        self._unsaved_failures: dict[str, str] = {}

    @staticmethod
    def existing(root: Location) -> "RunDir":
        run = RunDir(root)
        if not run.exists:
            raise UsageError(f"{root} is not a run directory; start with `capfilt plan` or `run`")
        return run

    @staticmethod
    @contextmanager
    def locked(root: Location, create: bool, *overrides: Mapping[str, Any]) -> Iterator["RunDir"]:
        """The run, locked, with the given settings laid over the recorded ones. A `--part` takes
        its own locks later, so that other parts can work beside it."""
        if root.is_http:
            raise UsageError(f"can't write to {root}; give a folder or an s3:// path as the run")
        given = {name: value for layer in overrides for name, value in layer.items()}
        if (root / STATE_FILE).info() is None:
            RunDir.check_free(root) if create else RunDir.existing(root)
            Settings.build(*overrides)  # A mistake should not leave a folder behind.
        with nullcontext() if given.get("part") else locks.whole_run(root):
            run = RunDir(root)
            recorded, was_fast = run.settings.flat(), run.settings.running.fast
            if given.get("fast", was_fast) != was_fast:
                recorded |= {"precision": AUTO, "image_size": None}  # --fast chooses them anew.
            run.settings = Settings.build(recorded, *overrides)
            yield run

    @staticmethod
    def check_free(root: Location) -> None:
        if (info := root.info()) and not info.is_folder:
            raise UsageError(f"{root} is a file; give -o a folder")
        if taken := sorted(root.names().intersection(RESULTS)):
            raise UsageError(f"{root / taken[0]} would be overwritten; give -o a new folder")

    def save(self) -> None:
        """Record the plan and settings. The state file, which makes this a run, comes last."""
        if self.shards != self._saved:
            saved = set(self._saved or ())
            for shard in self.shards:
                if shard.entries and shard not in saved:
                    self._listing(shard).write_json(shard.entries, indent=None)
            plan = [
                {k: v for k, v in vars(shard).items() if k != "entries"} for shard in self.shards
            ]
            (self.work / "plan.json").write_json(plan, indent=None)
            self._saved = list(self.shards)
        self.shards = [
            replace(shard, entries=()) if shard.entries else shard for shard in self.shards
        ]
        state = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings.recorded(),
            "captions": self.captions and asdict(self.captions),
            "scores": self.scores and asdict(self.scores),
            "whole_samples": self.whole_samples,
        }
        (self.root / STATE_FILE).write_json(state)

    def with_entries(self, shard: Shard) -> Shard:
        """The shard, ready to read: a folder's files are listed apart from the plan."""
        if shard.layout != "files" or shard.entries:
            return shard
        return replace(
            shard, entries=tuple(Entry(*row) for row in self._listing(shard).read_json())
        )

    def _listing(self, shard: Shard) -> Location:
        return self.work / "listings" / f"{shard.stem}-{shard.version}.json"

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
    def models(self) -> dict[str, dict[str, Any]]:
        return {
            k: v for done in (self.captions, self.scores) if done for k, v in done.models.items()
        }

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

    def scored(self) -> list[tuple[Shard, Pass]]:
        """The shards that are ready for selection, in plan order, each with its pass."""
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
            tables.setdefault(name.partition("-")[0], []).append(self.folder(of) / name)
        return tables

    def remove_unfinished(self) -> None:
        """What killed workers have left. Only for a process that has the run to itself."""
        for folder in (self.folder(of) for of in (self.captions, self.scores) if of):
            for name in folder.names():
                if name.startswith(UNFINISHED):
                    (folder / name).remove()

    def make_pending(self, shard: Shard) -> None:
        """For a shard that has changed. Its tables are reused where samples still match."""
        for of in [self.human] if shard.trusted else [self.scores, self.captions]:
            if of and (table := self.table(of, shard)).info():
                (table.parent / f"{shard.stem}-changed.parquet").write_bytes(table.read_bytes())
                table.remove()
        for name in self.decisions.receipts.names():
            if name.startswith(f"{shard.stem}-"):
                (self.decisions.receipts / name).remove()

    def output(self, format: str) -> ResultFolder:
        return ResultFolder(self.root / format, self.work / "exported" / format, OUTPUT_FILES)

    def exported_stems(self) -> set[str]:
        """The shards that have anything in any output, current or not."""
        receipts = (r for format in get_args(Format) for r in self.output(format).others(()))
        return {stem for receipt in receipts for stem in receipt.get("inputs", ())}

    def record_failure(self, stage: Stage, shard: Shard, error: Exception) -> None:
        log.error("shard %s failed: %s", shard.name, describe(error), extra={"error": error})
        self._unsaved_failures[shard.name] = describe(error)
        with suppress(OSError):  # The failure may be a full disk.
            record = {"shard": shard.name, "url": shard.url, "cause": describe(error)}
            record["traceback"] = "".join(traceback.format_exception(error))
            (self.work / "errors" / f"{shard.stem}.{stage}.json").write_json(record)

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
                failed[shard.name] = (errors / name).read_json()["cause"]
        return failed | self._unsaved_failures
