"""`run --limit`: the first samples alone, and what they say of the whole job."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice

from capfilt.errors import ShardError, UsageError
from capfilt.io.tables import read_table
from capfilt.pipeline.select import Selected, total
from capfilt.readers.reading import read_shard
from capfilt.records import Shard
from capfilt.store.passes import Pass
from capfilt.store.state import RunDir

PROBED_SAMPLES = 100


@dataclass(frozen=True)
class Estimate:
    """For the whole job, extrapolated from its trial."""

    samples: int
    pairs_kept: int
    seconds: float | None
    """Of captioning and scoring, for one worker like the trial's."""
    tokens: dict[str, int] = field(default_factory=dict)
    """As in the summary."""


def check_trial(run: RunDir, limit: int) -> None:
    if type(limit) is not int or limit < 1:
        raise UsageError(f"--limit must be a whole number of at least 1, not {limit!r}")
    if run.settings.sharing.part:
        raise UsageError("a trial has no parts; leave out --limit or --part")
    has_results = run.scored() or run.having(run.captions, run.shards) or run.exported_stems()
    if has_results and not run.is_trial:
        raise UsageError(f"{run.root} has results that a trial would replace; give -o a new folder")


def cut_plan(run: RunDir, limit: int) -> None:
    """Leave only the shards that hold the first samples. The trusted set costs no model time."""
    whole, taken, left = [shard for shard in run.shards if not shard.trusted], [], limit
    for shard in whole:
        count, _ = probe(run, shard, left)
        taken.append(replace(shard, limit=count if count == left else None))
        if not (left := left - count):
            break
    run.whole_samples = limit - left if left else max(limit, count_roughly(run, whole))
    run.shards = taken


def probe(run: RunDir, shard: Shard, most: int) -> tuple[int, float]:
    """How many samples were read, and what share of the shard they are."""
    count, share = 0, 1.0
    with suppress(ShardError, OSError):  # It is reported when its turn comes.
        for sample in islice(read_shard(run.with_entries(shard), run.settings.reading), most):
            count, share = count + 1, sample.progress or 1.0
    return count, share


def count_roughly(run: RunDir, shards: list[Shard]) -> int:
    """A tar does not say how many samples it holds, so all are taken to be like the first."""
    tars = [shard for shard in shards if shard.layout == "webdataset"]
    probes = ((tar, *probe(run, tar, PROBED_SAMPLES)) for tar in tars)
    per_byte = next((count / share / (tar.size or 1) for tar, count, share in probes if count), 0)
    rows = sum(shard.rows[1] - shard.rows[0] for shard in shards if shard.rows)
    files = sum(len(run.with_entries(shard).entries) for shard in shards)
    return rows + files + round(per_byte * sum(tar.size or 1 for tar in tars))


def estimate(run: RunDir, selection: list[Selected]) -> Estimate | None:
    read = sum(selected.receipt["samples_read"] for selected in selection)
    if not (whole := run.whole_samples) or not read:
        return None
    kept = sum(total(selection, "texts_kept").values())
    # One pass notes its whole time in both tables, but the scores may have been made again alone.
    seconds = max(seconds_a_sample(run, of) for of in (run.captions, run.scores))
    tokens = {name: round(n * whole / read) for name, n in total(selection, "tokens").items()}
    return Estimate(whole, round(kept * whole / read), seconds * whole or None, tokens)


def seconds_a_sample(run: RunDir, of: Pass | None) -> float:
    notes = [read_table(run.table(of, shard))[1] for shard in run.having(of, run.shards) if of]
    timed = sum(int(note["samples"]) - int(note.get("recalled", 0)) for note in notes)
    return sum(float(note["seconds"]) for note in notes) / timed if timed else 0
