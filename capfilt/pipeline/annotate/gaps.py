"""Makes the captions and scores that were skipped, once the rules have come to need them."""

import logging
from collections.abc import Callable
from contextlib import nullcontext

from capfilt.io import locks
from capfilt.io.tables import read_table
from capfilt.pipeline import select as selecting
from capfilt.pipeline.annotate.passes import Models
from capfilt.pipeline.annotate.stage import work_through
from capfilt.pipeline.select import Selected
from capfilt.progress import Progress
from capfilt.records import Shard, fingerprint
from capfilt.rules.columns import LACKS
from capfilt.store.passes import Pass
from capfilt.store.state import RunDir

log = logging.getLogger("capfilt")


def select_and_fill(run: RunDir, models: Models, progress: Progress) -> list[Selected]:
    return filled(run, models, progress, lambda: selecting.select(run, progress))


def fill_gaps(run: RunDir, models: Models, progress: Progress) -> None:
    """For `caption` and `score`, which apply the rules only where something was skipped."""
    if skipping := [(shard, of) for shard, of in selecting.ready(run) if has_skips(run, shard, of)]:
        filled(run, models, progress, lambda: selecting.preview(run, skipping))


def has_skips(run: RunDir, shard: Shard, of: Pass) -> bool:
    if shard.trusted:
        return False
    table = read_table(run.table(of, shard))[0]
    return LACKS in table.column_names and table[LACKS].null_count < len(table)


def preview_and_fill(run: RunDir, models: Models, progress: Progress) -> list[Selected]:
    """For a part, which writes no decisions."""
    return filled(run, models, progress, lambda: selecting.preview(run, selecting.ready(run)))


def filled(
    run: RunDir, models: Models, progress: Progress, select: Callable[[], list[Selected]]
) -> list[Selected]:
    """A new caption may displace another image's text, which then needs a caption in its turn."""
    tried: set[tuple[Shard, str]] = set()
    while True:
        selection = select()
        failed = run.failures()
        lacking = (own for own in selection if own.receipt.get("samples_lacking"))
        # A shard that is as it was after the last try needs a model that is not at hand.
        gaps = {(own.shard, state(own)) for own in lacking if own.shard.name not in failed} - tried
        if not gaps:
            return selection
        tried |= gaps
        fill(run, models, sorted((shard for shard, _ in gaps), key=lambda s: s.index), progress)


def warn_of_gaps(selection: list[Selected]) -> None:
    for what, count in selecting.total(selection, "samples_lacking").items():
        log.warning(
            "%d of the images lack %s that these rules would use (see `lacks` in the decisions); "
            "`capfilt run` makes only those",
            *(count, what),
        )


def state(selected: Selected) -> str:
    return fingerprint(selected.receipt["samples_lacking"], selected.receipt["texts_read"])


def fill(run: RunDir, models: Models, shards: list[Shard], progress: Progress) -> None:
    last = run.scores if models.scorer else run.captions
    assert last
    # Their tables keep their names, and so the decisions would still count as current.
    run.forget_decisions(run.shards if run.settings.selecting.compares_shards else shards)
    sharing = run.settings.sharing
    with locks.one_part(run.root, *sharing.share) if sharing.part else nullcontext():
        work_through(run, last, models, shards, progress)
