"""`run --limit`: cuts the plan down to the first samples."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice

from capfilt.errors import ShardError, UsageError
from capfilt.pipeline.plan.missing_inputs import exported_stems
from capfilt.readers.reading import read_shard
from capfilt.records import Shard
from capfilt.store.run import Run


def require_allowed(run: Run, limit: int) -> None:
    if type(limit) is not int or limit < 1:
        raise UsageError(f"--limit must be a whole number of at least 1, not {limit!r}")
    if run.settings.sharing.part:
        raise UsageError("a trial has no parts; leave out --limit or --part")
    has_results = run.scored() or run.having(run.captions, run.shards) or exported_stems(run)
    if has_results and not run.is_trial:
        raise UsageError(f"{run.root} has results that a trial would replace; give -o a new folder")


def cut_short(run: Run, limit: int, estimate: int) -> Run:
    """Leave only the shards that hold the first samples, of about `estimate` in all. The trusted
    set costs no model time."""
    taken, left = [], limit
    for shard in run.web_shards:
        count = count_up_to(run, shard, left)
        taken.append(replace(shard, limit=count if count == left else None))
        if not (left := left - count):
            break
    return replace(run, shards=taken, whole_samples=limit - left if left else max(limit, estimate))


def count_up_to(run: Run, shard: Shard, most: int) -> int:
    count = 0
    with suppress(ShardError, OSError):  # It is reported when its turn comes.
        for _ in islice(read_shard(run.with_entries(shard), run.settings.reading), most):
            count += 1
    return count
