"""`select`: applies the rules to each shard's scores."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from capfilt.config import SelectSettings
from capfilt.executors.local import run_overlapped
from capfilt.images import checksum
from capfilt.progress import Progress
from capfilt.receipts import Receipt
from capfilt.records import Shard, fingerprint
from capfilt.rundir import Pass, RunDir
from capfilt.selection.rules import Verdicts
from capfilt.selection.tally import tally
from capfilt.stages.stored_scores import read_scores
from capfilt.storage import Location
from capfilt.tables import to_bytes

if TYPE_CHECKING:
    from capfilt.selection.whole_run import Comparison

Parts = dict[str, tuple[Shard, Pass]]


@dataclass(frozen=True)
class Selected:
    shard: Shard
    scored_by: Pass
    receipt: Receipt
    """The counts of `tally`, and the checksum of the decisions."""

    def decisions(self, run: RunDir) -> Location:
        return run.decisions.folder / self.receipt["files"][0]


def wanted(run: RunDir) -> Parts:
    settings, scored = run.settings, run.scored()
    rule: list[object] = [settings.policy, settings.threshold]
    # Rules that are not in use are left out, so that a new one outdates no stored decision.
    plain = asdict(SelectSettings(threshold=settings.threshold, policy=settings.policy))
    rule += [(k, v) for k, v in settings.values_of(SelectSettings).items() if v != plain[k]]
    if settings.compares_shards:
        rule += [fingerprint([of.file_name(shard) for shard, of in scored if not shard.trusted])]
    return {
        f"{shard.stem}-{fingerprint(of.fingerprint, of.file_name(shard), shard.name, rule)}": (
            shard,
            of,
        )
        for shard, of in scored
    }


def selected(run: RunDir) -> list[Selected]:
    """The shards whose decisions are current."""
    parts = wanted(run)
    return [Selected(*parts[part], r) for part, r in run.decisions.finished(parts).items()]


def decide_shard(
    run: RunDir, shard: Shard, of: Pass, comparison: "Comparison | None" = None
) -> tuple[pa.Table, Receipt]:
    scores, notes = read_scores(run, shard, of)
    verdicts = Verdicts(scores, run.settings)
    if comparison:
        comparison.apply(shard.index, verdicts)
    verdicts.apply_policy()
    decisions = verdicts.decisions(shard.name, run.scores.extra_scores if run.scores else ())
    return decisions, {"salvaged": notes.get("salvaged")} | tally(decisions)


def preview(run: RunDir) -> list[Selected]:
    """The counts alone, before any rule that compares shards. Nothing is written."""
    return [Selected(shard, of, decide_shard(run, shard, of)[1]) for shard, of in run.scored()]


def select(run: RunDir, progress: Progress) -> list[Selected]:
    parts, comparison = wanted(run), None
    done = run.decisions.finished(parts)
    if run.settings.compares_shards and len(done) < len(parts):
        done = {}  # They may have been decided without a shard that could not be read.
    run.decisions.keep_only(done)
    run.clear_failures("select", run.shards)

    def decide(part: str) -> tuple[bytes, Receipt]:
        decisions, counts = decide_shard(run, *parts[part], comparison)
        return to_bytes(decisions), counts

    def store(part: str, decided: tuple[bytes, Receipt]) -> None:
        name, (data, counts) = f"{parts[part][0].stem}.parquet", decided
        (run.decisions.folder / name).write_bytes(data)
        receipt = {"files": [name], "checksum": checksum(data)}
        done[part] = run.decisions.record(part, receipt | counts)
        progress.advance(1, done[part]["samples_read"])

    todo = {part: parts[part] for part in parts if part not in done}
    with ExitStack() as stack:
        if todo and run.settings.compares_shards:
            from capfilt.selection.whole_run import comparing  # It imports DuckDB.

            comparison = stack.enter_context(comparing(run.settings))
            todo = compare(run, todo, comparison, progress)
        if todo:
            progress.start("selecting", len(todo))
        for part, error in run_overlapped(decide, store, todo):
            run.record_failure("select", parts[part][0], error)
    return [Selected(*parts[part], done[part]) for part in parts if part in done]


def compare(run: RunDir, parts: Parts, comparison: "Comparison", progress: Progress) -> Parts:
    """Returns the parts that could take part."""
    compared = {}

    def read(part: str) -> pa.Table:
        shard, of = parts[part]
        scores = read_scores(run, shard, of)[0]
        return comparison.entries(shard.index, Verdicts(scores, run.settings))

    def add(part: str, entries: pa.Table) -> None:
        comparison.add(entries)
        compared[part] = parts[part]
        progress.advance(1, len(entries))

    progress.start("comparing the shards", len(parts), "texts")
    for part, error in run_overlapped(read, add, parts):
        run.record_failure("select", parts[part][0], error)
    comparison.settle()
    return compared
