"""How a model pass takes up a run directory: as the whole job, or as one part of many."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from capfilt import locks
from capfilt.errors import UsageError
from capfilt.rundir import STATE_FILE, RunDir


@contextmanager
def as_whole(run: RunDir) -> Iterator[None]:
    """Settings that the models refuse are not left on record for the next command to inherit."""
    state = run.root / STATE_FILE
    before = state.read_bytes() if run.exists else None
    run.save()
    run.remove_unfinished()
    try:
        yield
    except UsageError:
        state.write_bytes(before) if before else state.remove()
        raise
    run.remove_unfinished()


@contextmanager
def as_part(run: RunDir) -> Iterator[None]:
    """Leaves `run` with this part's shards alone, so it must not be saved again."""
    index, parts = run.settings.share
    with ExitStack() as claim:
        with locks.turn(run.root):
            if locks.has_running_parts(run.root) and disagree(run, RunDir(run.root)):
                raise UsageError(
                    f"other parts are working in {run.root} on other inputs, models or settings; "
                    "give all parts the same command, with --precision if their machines differ"
                )
            claim.enter_context(locks.one_part(run.root, index, parts))
            run.save()
        run.shards = [s for s in run.shards if s.index % parts == index and not s.trusted]
        yield


def disagree(ours: RunDir, theirs: RunDir) -> bool:
    passes = ((ours.captions, theirs.captions), (ours.scores, theirs.scores))
    return ours.shards != theirs.shards or any(
        one and other and (one.fingerprint, one.reading) != (other.fingerprint, other.reading)
        for one, other in passes
    )
