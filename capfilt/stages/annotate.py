"""`caption` and `score`: finds the pending shards, and loads the models only if there are any."""

from collections.abc import Callable
from dataclasses import replace

from capfilt.errors import ChangedInput, UsageError
from capfilt.executors.local import run_each
from capfilt.inference.prefetch import decoded_batches
from capfilt.progress import Progress
from capfilt.records import HUMAN, Shard
from capfilt.rundir import RunDir
from capfilt.stages.annotations import Annotation, ShardReading, add_rows
from capfilt.stages.passes import Checkpoints

CHECKED_AT_ONCE = 8


def annotate(run: RunDir, checkpoints: Checkpoints, progress: Progress) -> None:
    """Run the passes whose checkpoints are given. The run is saved once the models have loaded."""
    last = run.scores if checkpoints.filter else run.captions
    shards = [shard for shard in run.shards if not shard.trusted]
    captioned = run.having(run.captions, shards)
    if run.captions and not checkpoints.captioner:
        if not captioned:
            raise UsageError("no shard has its captions yet; finish `capfilt caption` first")
        shards = captioned
    done = set(run.having(last, captioned if run.captions else shards))
    todo = [shard for shard in shards if shard not in done]
    if not (last and todo):
        run.save()
        run.clear_failures("annotate", shards)
        return

    from capfilt.stages.annotator import Annotator  # It imports torch.

    if set(todo) <= set(captioned):
        checkpoints = replace(checkpoints, captioner=None)
    worker = Annotator(run, last, checkpoints, progress)
    run.save()
    tasks = {"captioning": checkpoints.captioner, "scoring": checkpoints.filter}
    progress.start(" and ".join(task for task, model in tasks.items() if model), len(todo))
    work_through(run, worker, shards, todo)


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
    work_through(run, check, shards, todo)


def work_through(
    run: RunDir, worker: Callable[[Shard], None], shards: list[Shard], todo: list[Shard]
) -> None:
    run.clear_failures("annotate", shards)
    for shard, error in run_each(worker, todo):
        run.record_failure("annotate", shard, error)
        if isinstance(error, ChangedInput):
            run.distrust(shard)
