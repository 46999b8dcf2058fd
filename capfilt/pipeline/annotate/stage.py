"""`caption` and `score`: finds the pending shards, and loads the models only if there are any."""

import logging
from collections import Counter
from dataclasses import replace
from importlib.util import find_spec

from capfilt.backends.base import DescriberSpec
from capfilt.errors import ChangedInput, DamagedShard, ShardError, UsageError, describe
from capfilt.executors import is_full_disk
from capfilt.executors.local import run_each
from capfilt.io.codecs import NEEDS_CODECS, has_plugins
from capfilt.io.prefetch import decoded_batches
from capfilt.pipeline.annotate.describing import define_pictures, describers_to_add
from capfilt.pipeline.annotate.passes import Models
from capfilt.pipeline.annotate.results import ShardReading, add_rows, rows_of
from capfilt.progress import Progress
from capfilt.records import HUMAN, Shard, Text
from capfilt.store.checks import remove_damaged_tables, vouch_for_tables
from capfilt.store.claims import as_part, as_whole
from capfilt.store.passes import Pass
from capfilt.store.state import RunDir, Stage

CHECKED_AT_ONCE = 8
SAME_FAILURES = 3

log = logging.getLogger("capfilt")


def annotate(run: RunDir, models: Models, progress: Progress) -> None:
    """Save the run, and do the passes of the models that are given."""
    last = run.scores if models.scorer else run.captions
    with as_part(run) if run.settings.sharing.part else as_whole(run):
        shards = own = [shard for shard in run.shards if not shard.trusted]
        for of in run.passes:
            remove_damaged_tables(run, of, own)
        if models.scorer and (models.captioner or not run.captions):
            reopen_for_codecs(run, shards)
        captioned = run.having(run.captions, shards)
        if run.captions and not models.captioner:
            if shards and not captioned:
                raise UsageError("no shard has its captions yet; finish `capfilt caption` first")
            shards = captioned
        done = set(run.having(last, captioned if run.captions else shards))
        todo = [shard for shard in shards if shard not in done]
        failed_before = run.failures()
        todo.sort(key=lambda shard: shard.name in failed_before)  # They must not stop the others.
        run.clear_failures("annotate", shards)
        if last and todo:
            is_captioned = set(todo) <= set(captioned)
            at_hand = replace(models, captioner=None) if is_captioned else models
            work_through(run, last, at_hand, todo, progress)
        if models.scorer:
            describe_scored(run, models, progress)
        for of in run.passes if not run.settings.sharing.part else ():
            vouch_for_tables(run, of, own)


def add_image_passes(run: RunDir, progress: Progress) -> None:
    """For the commands that have no models at hand, if their settings need a pass that is new."""
    describers: dict[str, DescriberSpec] = {}
    if run.scores and undescribed(run):
        describers = describers_to_add(run)
        run.pictures |= define_pictures(describers, run.scores.reading)
        run.save()
    describe_scored(run, Models(describers=describers), progress)


def undescribed(run: RunDir) -> list[Shard]:
    """The scored shards that lack an image pass that is needed."""
    scored = run.having(run.scores, (s for s in run.shards if not s.trusted))
    described = set(run.described(scored))
    return [shard for shard in scored if shard not in described]


def describe_scored(run: RunDir, models: Models, progress: Progress) -> None:
    """One more reading of the shards that were scored before these passes were needed."""
    run.clear_failures("describe", run.shards)
    if todo := undescribed(run):
        lacking = {
            name: models.describers[name]
            for name in run.settings.image_passes
            if len(run.having(run.pictures[name], todo)) < len(todo)
        }
        last = run.pictures[next(iter(lacking))]
        work_through(
            run, last, Models(are_loaded=models.are_loaded, describers=lacking), todo, progress
        )


def reopen_for_codecs(run: RunDir, shards: list[Shard]) -> None:
    """Pictures that were dropped for want of a plug-in are read once it is installed."""
    receipts = run.decisions.read_receipts().items() if find_spec("pillow_heif") else ()
    stems = {i.partition("-")[0] for i, r in receipts if r and NEEDS_CODECS in r["samples_dropped"]}
    for shard in shards if stems and has_plugins() else ():
        if shard.stem in stems:
            run.make_pending(shard)


def work_through(
    run: RunDir, last: Pass, models: Models, todo: list[Shard], progress: Progress
) -> None:
    had = set(run.having(last, todo))
    try:
        record_failures(run, last, models, todo, progress)
    finally:
        run.has_new_tables |= bool(set(run.having(last, todo)) - had)


def record_failures(
    run: RunDir, last: Pass, models: Models, todo: list[Shard], progress: Progress
) -> None:
    from capfilt.pipeline.annotate.dispatch import dispatch  # It imports torch.

    unfailed = {shard.index: shard for shard in todo}
    failures = dispatch(run, last, models, list(unfailed), progress)
    tasks = {"captioning": models.captioner, "scoring": models.scorer}
    doing = " and ".join(task for task, model in tasks.items() if model)
    progress.start(doing or "describing the pictures", len(todo))
    stage: Stage = "annotate" if doing else "describe"
    causes: Counter[str] = Counter()
    for index, error in failures:
        record(run, unfailed.pop(index), error, stage)
        if is_full_disk(error):
            return
        if not isinstance(error, DamagedShard | ChangedInput):  # Those say nothing of other shards.
            causes[describe(error)] += 1
        if causes[describe(error)] == SAME_FAILURES and unfailed and not run.having(last, todo):
            log.error(
                "stopped, since %d shards failed in the same way and none succeeded", SAME_FAILURES
            )
            return
    # What is finished is for the run directory to say, not for the workers.
    for shard in set(unfailed.values()).difference(run.having(last, todo)):
        absent = ShardError(f"its result is not in {run.root}; all workers must share it")
        record(run, shard, absent, stage)


def check_trusted(run: RunDir, progress: Progress) -> None:
    """The trusted set skips the models, but its images have to be readable all the same."""
    human = run.human

    def check(shard: Shard) -> None:
        reading = ShardReading(run, shard, human)
        with reading.table(human) as rows:
            for batch in decoded_batches(reading, (), human.reading.max_pixels, CHECKED_AT_ONCE):
                for image in batch:
                    texts = [Text(HUMAN, text) for text in image.sample.texts]
                    add_rows(rows, rows_of(image, texts))
        progress.advance(1, reading.count)

    shards = [shard for shard in run.shards if shard.trusted]
    remove_damaged_tables(run, human, shards)
    done = set(run.having(human, shards))
    if todo := [shard for shard in shards if shard not in done]:
        progress.start("checking the trusted set", len(todo))
    run.clear_failures("annotate", shards)
    for shard, error in run_each(check, todo):
        record(run, shard, error)
    vouch_for_tables(run, human, shards)


def record(run: RunDir, shard: Shard, error: Exception, stage: Stage = "annotate") -> None:
    run.record_failure(stage, shard, error)
    if isinstance(error, ChangedInput):
        run.make_pending(shard)
