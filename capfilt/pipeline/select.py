"""`select`: applies the rules to each shard's scores."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from capfilt.executors.local import run_each_prepared
from capfilt.io.damage import DamagedFile, report_damage
from capfilt.io.images import checksum
from capfilt.io.storage import Location
from capfilt.io.tables import read_table, to_bytes
from capfilt.pipeline.conditions import with_history
from capfilt.pipeline.copies import testsets
from capfilt.pipeline.copies.linking import groups_of_copies
from capfilt.pipeline.correcting import correct
from capfilt.pipeline.probes import make_probes
from capfilt.pipeline.stored_scores import read_scores
from capfilt.progress import Progress
from capfilt.records import Shard, fingerprint
from capfilt.rules.columns import ORIGINAL
from capfilt.rules.rules import Verdicts
from capfilt.rules.tally import is_passed_over, tally, tokens
from capfilt.settings.selecting import SelectSettings
from capfilt.store.checks import is_readable
from capfilt.store.ownership import DECISIONS, label
from capfilt.store.passes import Pass
from capfilt.store.receipts import Contents, Receipt
from capfilt.store.state import RunDir

if TYPE_CHECKING:
    from capfilt.rules.whole_run import Comparison

ScoredShards = dict[str, tuple[Shard, Pass]]


@dataclass(frozen=True)
class Selected:
    shard: Shard
    scored_by: Pass
    receipt: Receipt
    """The counts of `tally`, and the checksum of the decisions."""

    def decisions(self, run: RunDir) -> Location:
        return run.decisions.folder / self.receipt["files"][0]

    def contenders(self, run: RunDir) -> pa.Table:
        """Its decisions, less the candidates that lost to another."""
        decisions = read_table(self.decisions(run))[0]
        return decisions.filter(~is_passed_over(decisions))


def total(selection: list[Selected], name: str) -> dict[str, int]:
    """One of the receipts' counts, added up over the shards."""
    counts: Counter[str] = Counter()
    for selected in selection:
        counts.update(selected.receipt.get(name, {}))
    return dict(sorted(counts.items()))


def ready(run: RunDir) -> list[tuple[Shard, Pass]]:
    """The shards that have all the tables that the rules read."""
    described = set(run.described(run.shards))
    return [(shard, of) for shard, of in run.scored() if shard.trusted or shard in described]


def wanted(run: RunDir) -> ScoredShards:
    """Each scored shard, under the id that its decisions have with the current rules."""
    settings, scored = run.settings.selecting, ready(run)
    rule: list[object] = [settings.policy, settings.threshold]
    # Rules that are not in use are left out, so that a new one outdates no stored decision.
    plain = SelectSettings(
        threshold=settings.threshold, policy=settings.policy, keep_blank=True
    ).flat()
    rule += [(k, v) for k, v in settings.flat().items() if v != plain[k]]
    if run.captions_wanted:
        rule += [("captions_wanted", run.captions_wanted)]
    if run.settings.spares_captions:
        rule += ["spares captions"]
    needed = [run.pictures.get(name) for name in run.settings.image_passes]
    rule += [of.fingerprint for of in needed if of]
    rule += testsets.all_tables(run)
    if settings.max_repeats and settings.chooses_per_image:
        rule += ["repeats among the chosen"]  # Format version 2 counted the others too.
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
    shards = wanted(run)
    return [Selected(*shards[id], r) for id, r in run.decisions.look().whole(shards).items()]


def verdicts_on(scores: pa.Table, run: RunDir, of: Pass) -> Verdicts:
    settings = run.settings
    return Verdicts(
        scores, settings.selecting, of.scripts, run.captions_wanted, settings.spares_captions
    )


def decide_shard(
    run: RunDir, shard: Shard, of: Pass, comparison: "Comparison | None" = None
) -> tuple[pa.Table, Receipt]:
    scores, notes = read_scores(run, shard, of)
    verdicts = verdicts_on(scores, run, of)
    if comparison:
        comparison.apply(shard.index, verdicts)
    verdicts.apply_policy()
    shown = [*(run.scores.columns if run.scores else ()), *verdicts.scores.of_pictures]
    decisions = verdicts.decisions(shard.name, shown)
    if of.reading.clean_text:
        decisions = decisions.append_column(ORIGINAL, scores[ORIGINAL])
    noted = {"salvaged": notes.get("salvaged"), "tokens": tokens(scores)}
    return decisions, noted | tally(decisions)


def preview(run: RunDir, shards: list[tuple[Shard, Pass]]) -> list[Selected]:
    """The counts alone, before any rule that compares shards. No decision is written."""
    make_probes(run)
    return [Selected(shard, of, decide_shard(run, shard, of)[1]) for shard, of in shards]


def select(run: RunDir, progress: Progress) -> list[Selected]:
    """A shard's old decisions stay until new ones replace them, or it leaves the plan."""
    shards, comparison, results = wanted(run), None, run.decisions
    run.ledger.claim(DECISIONS, [shard.stem for shard in run.shards])
    contents = look_at_decisions(run)
    done, earlier = contents.whole(shards), {id.partition("-")[0]: id for id in contents.receipts}
    if run.settings.selecting.compares_shards and len(done) < len(shards):
        done = {}  # They may have been decided without a shard that could not be read.
    run.clear_failures("select", run.shards)

    def decide(id: str) -> tuple[bytes, Receipt]:
        decisions, counts = decide_shard(run, *shards[id], comparison)
        return to_bytes(decisions), counts

    def store(id: str, decided: tuple[bytes, Receipt]) -> None:
        stem, (data, counts) = shards[id][0].stem, decided
        if replaced := contents.receipts.get(earlier.get(stem, "")):
            results.forget(earlier.pop(stem))
        (results.folder / (name := f"{stem}.parquet")).write_bytes(data)
        receipt: Receipt = {"files": [name], "checksum": checksum(data)}
        receipt |= with_history(counts, *shards[id], replaced)
        done[id] = results.record(id, results.stamp(receipt, {name: receipt["checksum"]}))
        progress.advance(1, done[id]["samples_read"])

    todo = {id: shards[id] for id in shards if id not in done}
    if todo:
        make_probes(run)
    with ExitStack() as stack:
        if todo and run.settings.selecting.compares_shards:
            from capfilt.rules.whole_run import comparing  # It imports DuckDB.

            comparison = stack.enter_context(comparing(run.settings.selecting))
            todo = compare(run, todo, comparison, progress)
        if todo:
            progress.start("selecting", len(todo))
        for id, error in run_each_prepared(decide, store, todo):
            fail(run, *shards[id], error)
    remove_unplanned(run, [*earlier.values(), *done])
    done = correct(run, done)
    return [Selected(*shards[id], done[id]) for id in shards if id in done]


def look_at_decisions(run: RunDir) -> Contents:
    results = run.decisions
    contents = results.look("touched")
    # Receipts of format versions 1 and 2 have the checksum, but not where `look` finds it.
    if old := {id: own for id, own in contents.receipts.items() if "checksums" not in own}:
        for id, own in old.items():
            results.record(
                id, own | {"checksums": {own["files"][0]: own["checksum"]}, "versions": {}}
            )
        contents = results.look("touched")
    for files in contents.damage.values():
        report_damage(files[0])
    return contents


def remove_unplanned(run: RunDir, ids: list[str]) -> None:
    planned, results = {shard.stem for shard in run.shards}, run.decisions
    results.tidy(id for id in ids if id.partition("-")[0] in planned)
    for name in sorted(run.ledger.own_files(DECISIONS, results.folder.names())):
        if label(DECISIONS, name) not in planned:
            (results.folder / name).remove()
    run.ledger.settle(DECISIONS, planned)


def fail(run: RunDir, shard: Shard, of: Pass, error: Exception) -> None:
    run.record_failure("select", shard, error)
    if isinstance(error, DamagedFile) and not is_readable(table := run.table(of, shard)):
        table.remove()


def compare(
    run: RunDir, shards: ScoredShards, comparison: "Comparison", progress: Progress
) -> ScoredShards:
    """Returns the shards that could be read."""
    compared = {}

    def read(id: str) -> pa.Table:
        shard, of = shards[id]
        scores = read_scores(run, shard, of)[0]
        return comparison.entries(shard.index, verdicts_on(scores, run, of), shard.name)

    def add(id: str, entries: pa.Table) -> None:
        comparison.add(entries)
        compared[id] = shards[id]
        progress.advance(1, len(entries))

    progress.start("comparing the shards", len(shards), "texts")
    for id, error in run_each_prepared(read, add, shards):
        fail(run, *shards[id], error)
    comparison.settle(groups_of_copies(run, [shard for shard, _ in compared.values()], progress))
    return compared
