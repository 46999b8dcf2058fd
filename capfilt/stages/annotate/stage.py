"""`caption` and `score`: finds the pending shards, and loads the models only if there are any."""

from dataclasses import replace

from capfilt.errors import ChangedInput, ShardError, UsageError
from capfilt.executors import is_full_disk
from capfilt.executors.local import run_each
from capfilt.io.prefetch import decoded_batches
from capfilt.progress import Progress
from capfilt.records import HUMAN, Shard
from capfilt.rundir.claims import as_part, as_whole
from capfilt.rundir.state import Pass, RunDir
from capfilt.stages.annotate.passes import Checkpoints
from capfilt.stages.annotate.results import Annotation, ShardReading, add_rows

CHECKED_AT_ONCE = 8


def annotate(run: RunDir, checkpoints: Checkpoints, progress: Progress) -> None:
    """Save the run, and do the passes whose checkpoints are given."""
    last = run.scores if checkpoints.filter else run.captions
    with as_part(run) if run.settings.part else as_whole(run):
        shards = [shard for shard in run.shards if not shard.trusted]
        captioned = run.having(run.captions, shards)
        if run.captions and not checkpoints.captioner:
            if shards and not captioned:
                raise UsageError("no shard has its captions yet; finish `capfilt caption` first")
            shards = captioned
        done = set(run.having(last, captioned if run.captions else shards))
        todo = [shard for shard in shards if shard not in done]
        run.clear_failures("annotate", shards)
        if last and todo:
            if set(todo) <= set(captioned):
                checkpoints = replace(checkpoints, captioner=None)
            work_through(run, last, checkpoints, todo, progress)


def work_through(
    run: RunDir, last: Pass, checkpoints: Checkpoints, todo: list[Shard], progress: Progress
) -> None:
    from capfilt.stages.annotate.dispatch import dispatch  # It imports torch.

    unfailed = {shard.index: shard for shard in todo}
    failures = dispatch(run, last, checkpoints, list(unfailed), progress)
    tasks = {"captioning": checkpoints.captioner, "scoring": checkpoints.filter}
    progress.start(" and ".join(task for task, model in tasks.items() if model), len(todo))
    for index, error in failures:
        record(run, unfailed.pop(index), error)
        if is_full_disk(error):
            return
    # What is finished is for the run directory to say, not for the workers.
    for shard in set(unfailed.values()).difference(run.having(last, todo)):
        record(
            run, shard, ShardError(f"its result is not in {run.root}; all workers must share it")
        )


def check_trusted(run: RunDir, progress: Progress) -> None:
    """The trusted set skips the models, but its images have to be readable all the same."""
    human = run.human

    def check(shard: Shard) -> None:
        reading = ShardReading(run, shard, human)
        with reading.table(human) as rows:
            for batch in decoded_batches(reading, (), human.reading.max_pixels, CHECKED_AT_ONCE):
                for image in batch:
                    add_rows(rows, image, [Annotation(HUMAN, text) for text in image.sample.texts])
        progress.advance(1, reading.count)

    shards = [shard for shard in run.shards if shard.trusted]
    done = set(run.having(human, shards))
    if todo := [shard for shard in shards if shard not in done]:
        progress.start("checking the trusted set", len(todo))
    run.clear_failures("annotate", shards)
    for shard, error in run_each(check, todo):
        record(run, shard, error)


def record(run: RunDir, shard: Shard, error: Exception) -> None:
    run.record_failure("annotate", shard, error)
    if isinstance(error, ChangedInput):
        run.distrust(shard)
