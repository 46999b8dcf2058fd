"""How a stage takes up a run directory: as the whole job, or as one part of many."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from capfilt.errors import UsageError
from capfilt.io import locks
from capfilt.records import Shard
from capfilt.store.state import RunDir

log = logging.getLogger("capfilt")


@contextmanager
def as_whole(run: RunDir) -> Iterator[None]:
    run.save()
    run.remove_unfinished()
    yield
    run.remove_unfinished()


@contextmanager
def as_part(run: RunDir) -> Iterator[None]:
    """Leaves `run` with this part's shards alone, so it must not be saved again."""
    index, parts = run.settings.sharing.share
    with ExitStack() as claim:
        with locks.turn(run.root):
            check_agreement(run, RunDir(run.root))
            claim.enter_context(locks.one_part(run.root, index, parts))
            run.save()
        run.shards = [s for s in run.shards if s.index % parts == index and not s.trusted]
        try:
            yield
        except UsageError:
            with locks.turn(run.root):
                claim.close()
                if not (run.has_new_tables or locks.has_running_parts(run.root)):
                    run.files.undo()
            raise


@contextmanager
def as_export_part(run: RunDir) -> Iterator[None]:
    """Records the settings, so that the whole export which follows wants what the parts staged."""
    with ExitStack() as claim:
        with locks.turn(run.root):
            theirs = RunDir(run.root)
            if disagree(run, theirs):
                raise UsageError(
                    f"a part can't change the shards of {run.root}; give any new --human to "
                    "`capfilt plan`, and run `capfilt select`, before the parts start"
                )
            differs = run.settings.exporting != theirs.settings.exporting
            if differs and locks.has_running_parts(run.root):
                raise UsageError(
                    f"other parts are working in {run.root} with other settings; "
                    "give all parts the same command"
                )
            claim.enter_context(locks.one_part(run.root, *run.settings.sharing.share))
            run.save()
        yield


def check_agreement(ours: RunDir, theirs: RunDir) -> None:
    if not disagree(ours, theirs):
        return
    if locks.has_running_parts(ours.root):
        raise UsageError(
            f"other parts are working in {ours.root} on other inputs, models or settings; "
            "give all parts the same command, with --precision if their machines differ"
        )
    done, still = ({shard for shard, _ in run.scored()} for run in (theirs, ours))
    if undone := done - still:
        log.warning("this part's settings leave %d finished shards to do again", len(undone))


def bare(run: RunDir) -> list[Shard]:
    return [replace(shard, is_pruned=False) for shard in run.shards]


def disagree(ours: RunDir, theirs: RunDir) -> bool:
    passes = ((ours.captions, theirs.captions), (ours.scores, theirs.scores))
    return bare(ours) != bare(theirs) or any(
        one and other and (one.fingerprint, one.reading) != (other.fingerprint, other.reading)
        for one, other in passes
    )
