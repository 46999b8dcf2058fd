"""`status`: how far a run is. It only reads, so it is safe beside a running job."""

import math
from contextlib import suppress
from dataclasses import dataclass, field

from capfilt.io.damage import DamagedFile
from capfilt.io.tables import read_table
from capfilt.pipeline.export.survey import Survey
from capfilt.store.corrections import read_corrections
from capfilt.store.decisions import selected, total
from capfilt.store.run import Run

RECENT_SHARDS = 10


@dataclass(frozen=True)
class Status:
    shards: int
    captioned: int
    scored: int
    selected: int
    exported: int
    pending: int
    """Neither scored nor failed."""
    failed: dict[str, str]
    """Name -> cause."""
    samples_per_second: float | None
    """Of the latest model pass, over its last few shards, with all of its workers and parts."""
    seconds_left: float | None
    """For that pass."""
    is_trial: bool
    """Whether the plan is only that of `run --limit`."""
    samples_lacking: dict[str, int] = field(default_factory=dict)
    """As in the summary, for the shards that are selected."""


def status(run: Run) -> Status:
    scored, failed, corrections = run.scored(), run.failed, read_corrections(run.root)
    selection = [one for one in selected(run) if one.is_corrected(corrections)]
    web = run.web_shards
    output = Survey(run, selection)
    unwritten = {stem for pack in output.pending for stem in pack.inputs}
    unwritten |= {stem for _, old in output.old for stem in old.inputs}
    latest = run.scores or run.captions
    done = run.having(latest, web)
    notes = []
    for shard in done[-RECENT_SHARDS:]:
        with suppress(FileNotFoundError, DamagedFile):  # A running job may have just replaced it.
            notes += [read_table(run.table(latest, shard))[1]] if latest else []
    seconds = sum(float(note["seconds"]) for note in notes)
    samples = sum(int(note["samples"]) for note in notes)
    workers = max((int(note.get("workers", 1)) for note in notes), default=1)
    rounds_left = math.ceil((len(web) - len(done)) / workers)
    return Status(
        shards=len(run.shards),
        captioned=len(run.having(run.captions, web)),
        scored=len(scored),
        selected=len(selection),
        exported=sum(one.shard.stem not in unwritten for one in selection),
        pending=len(run.shards) - len({shard.name for shard, _ in scored} | failed.keys()),
        failed=failed,
        samples_per_second=workers * samples / seconds if seconds else None,
        seconds_left=rounds_left * seconds / len(notes) if notes else None,
        is_trial=run.is_trial,
        samples_lacking=total(selection, "samples_lacking"),
    )
