"""`select`: applies the policy and the threshold to each shard's scores."""

from dataclasses import dataclass

import pyarrow as pa

from capfilt import selection
from capfilt.executors.local import run_each
from capfilt.images import checksum
from capfilt.progress import Progress
from capfilt.receipts import Receipt
from capfilt.records import Shard, fingerprint
from capfilt.rundir import Pass, RunDir
from capfilt.storage import Location
from capfilt.tables import read_table, to_bytes


@dataclass(frozen=True)
class Selected:
    shard: Shard
    scored_by: Pass
    receipt: Receipt
    """The counts of `selection.tally`, and the checksum of the decisions."""

    def decisions(self, run: RunDir) -> Location:
        return run.decisions.folder / self.receipt["files"][0]


def wanted(run: RunDir) -> dict[str, tuple[Shard, Pass]]:
    rule = (run.settings.policy, run.settings.threshold)
    return {
        f"{shard.stem}-{fingerprint(of.fingerprint, of.file_name(shard), shard.name, rule)}": (
            shard,
            of,
        )
        for shard, of in run.scored()
    }


def selected(run: RunDir) -> list[Selected]:
    """The shards whose decisions are current."""
    parts = wanted(run)
    return [Selected(*parts[part], r) for part, r in run.decisions.finished(parts).items()]


def decide_shard(run: RunDir, shard: Shard, of: Pass) -> tuple[pa.Table, Receipt]:
    scores, notes = read_table(run.table(of, shard))
    decisions = selection.decide(scores, shard.name, run.settings.policy, run.settings.threshold)
    return decisions, {"salvaged": notes.get("salvaged")} | selection.tally(decisions)


def preview(run: RunDir) -> list[Selected]:
    """The counts alone. Nothing is written."""
    return [Selected(shard, of, decide_shard(run, shard, of)[1]) for shard, of in run.scored()]


def select(run: RunDir, progress: Progress) -> list[Selected]:
    parts = wanted(run)
    done = run.decisions.finished(parts)
    run.decisions.keep_only(done)

    def decide(part: str) -> None:
        shard, of = parts[part]
        decisions, counts = decide_shard(run, shard, of)
        name, data = f"{shard.stem}.parquet", to_bytes(decisions)
        (run.decisions.folder / name).write_bytes(data)
        receipt = {"files": [name], "checksum": checksum(data)}
        done[part] = run.decisions.record(part, receipt | counts)
        progress.advance(1, done[part]["samples_read"])

    if todo := [part for part in parts if part not in done]:
        progress.start("selecting", len(todo))
    run.clear_failures("select", run.shards)
    for part, error in run_each(decide, todo):
        run.record_failure("select", parts[part][0], error)
    return [Selected(*parts[part], done[part]) for part in parts if part in done]
