"""`run --limit`: cuts the plan down to the first samples, and counts the whole job's."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice

from capfilt.errors import ShardError, UsageError
from capfilt.pipeline.plan.missing_inputs import exported_stems
from capfilt.readers.reading import read_shard
from capfilt.records import Shard
from capfilt.store.run import Run

PROBED_SAMPLES = 100


def require_allowed(run: Run, limit: int) -> None:
    if type(limit) is not int or limit < 1:
        raise UsageError(f"--limit must be a whole number of at least 1, not {limit!r}")
    if run.settings.sharing.part:
        raise UsageError("a trial has no parts; leave out --limit or --part")
    has_results = run.scored() or run.having(run.captions, run.shards) or exported_stems(run)
    if has_results and not run.is_trial:
        raise UsageError(f"{run.root} has results that a trial would replace; give -o a new folder")


def cut_short(run: Run, limit: int) -> Run:
    """Leave only the shards that hold the first samples. The trusted set costs no model time."""
    whole, taken, left = run.web_shards, [], limit
    for shard in whole:
        count, _ = probe(run, shard, left)
        taken.append(replace(shard, limit=count if count == left else None))
        if not (left := left - count):
            break
    whole_samples = limit - left if left else max(limit, count_roughly(run, whole))
    return replace(run, shards=taken, whole_samples=whole_samples)


def probe(run: Run, shard: Shard, most: int) -> tuple[int, float]:
    """Read up to `most` samples. Return their number, and what share of the shard they are."""
    count, share = 0, 1.0
    with suppress(ShardError, OSError):  # It is reported when its turn comes.
        for sample in islice(read_shard(run.with_entries(shard), run.settings.reading), most):
            count, share = count + 1, sample.progress or 1.0
    return count, share


def count_roughly(run: Run, shards: list[Shard]) -> int:
    """A tar does not say how many samples it holds, so all are taken to be like the first."""
    tars = [shard for shard in shards if shard.layout == "webdataset"]
    probes = ((tar, *probe(run, tar, PROBED_SAMPLES)) for tar in tars)
    per_byte = next((count / share / (tar.size or 1) for tar, count, share in probes if count), 0)
    rows = sum(shard.rows[1] - shard.rows[0] for shard in shards if shard.rows)
    files = sum(len(run.with_entries(shard).entries) for shard in shards)
    return rows + files + round(per_byte * sum(tar.size or 1 for tar in tars))
