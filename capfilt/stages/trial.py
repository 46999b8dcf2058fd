"""`run --limit`: the first samples alone, and what they say of the whole job."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from capfilt.errors import ShardError, UsageError
from capfilt.formats.reading import read_shard
from capfilt.records import Shard
from capfilt.rundir import RunDir
from capfilt.stages.select import Selected
from capfilt.tables import read_table


@dataclass(frozen=True)
class Estimate:
    """For the whole job, extrapolated from its trial."""

    samples: int
    pairs_kept: int
    seconds: float | None
    """Of captioning and scoring, for one worker like the trial's."""


def check_trial(run: RunDir, limit: int) -> None:
    if type(limit) is not int or limit < 1:
        raise UsageError(f"--limit must be a whole number of at least 1, not {limit!r}")
    if run.settings.part:
        raise UsageError("a trial has no parts; leave out --limit or --part")
    if run.whole_samples is None and (run.scored() or run.having(run.captions, run.shards)):
        raise UsageError(f"{run.root} has results that a trial would replace; give -o a new folder")


def cut_plan(run: RunDir, limit: int) -> None:
    """Leave only the shards that hold the first samples. The trusted set costs no model time."""
    whole, taken, left = [shard for shard in run.shards if not shard.trusted], [], limit
    per_unit: dict[str, float] = {}
    for shard in whole:
        count, share = 0, 1.0
        with suppress(ShardError, OSError):  # It is reported when its turn comes.
            for sample in islice(read_shard(run.with_entries(shard), run.settings), left):
                count, share = count + 1, sample.progress or 1.0
        if count:
            per_unit.setdefault(shard.layout, count / share / extent(run, shard))
        taken.append(replace(shard, limit=count if count == left else None))
        if not (left := left - count):
            break
    # A tar does not say how many samples it holds; its size does, roughly.
    rates = {"webdataset": per_unit.get("webdataset", 0), "parquet": 1, "files": 1}
    estimate = round(sum(rates[shard.layout] * extent(run, shard) for shard in whole))
    run.shards, run.whole_samples = taken, limit - left if left else max(limit, estimate)


def extent(run: RunDir, shard: Shard) -> int:
    """Bytes of a tar, and samples of anything else."""
    if shard.layout == "webdataset":
        return shard.size or 1
    return shard.rows[1] - shard.rows[0] if shard.rows else len(run.with_entries(shard).entries)


def estimate(run: RunDir, selection: list[Selected]) -> Estimate | None:
    web = [selected for selected in selection if not selected.shard.trusted]
    read = sum(selected.receipt["samples_read"] for selected in web)
    if run.whole_samples is None or not read:
        return None
    kept = sum(count for selected in web for count in selected.receipt["texts_kept"].values())
    notes = [read_table(run.table(s.scored_by, s.shard))[1] for s in web]
    timed = sum(int(note["samples"]) - int(note.get("recalled", 0)) for note in notes)
    seconds = sum(float(note["seconds"]) for note in notes)
    whole = run.whole_samples
    return Estimate(whole, round(kept * whole / read), seconds * whole / timed if timed else None)
