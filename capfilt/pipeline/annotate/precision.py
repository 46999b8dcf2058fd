"""Settles `--precision auto` for a run. All of its results are in one precision.

One that the user has chosen always holds. Any other holds for the sake of the work that is stored
in it, and otherwise gives way to what suits the machine. docs/scaling.md has the cases.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar, cast

from capfilt.executors import ray
from capfilt.io import locks
from capfilt.settings.group import AUTO
from capfilt.settings.run import Settings
from capfilt.settings.running import InferenceSettings, Precision
from capfilt.store.opening import hold_while_open
from capfilt.store.recorded import STATE, Recorded
from capfilt.store.state import RunDir

T = TypeVar("T")

CPU_PRECISIONS = ("fp32", "int8")
# A GPU soon makes up for doing so much of a CPU's work again.
SMALL_SHARE = 0.1

log = logging.getLogger("capfilt")


class Preference(NamedTuple):
    precision: Precision
    is_gpu: bool


class Work(NamedTuple):
    """Counts of shards, under the passes that the run points at."""

    stored: int
    """Those with results that another precision would not take up."""
    pending: int
    total: int


def in_settled_precision(run: RunDir, define_passes: Callable[[], T]) -> T:
    """`define_passes` points the run at the passes of its settings. It is called again if the
    precision changes."""
    if run.precision_chooser == "user":
        return define_passes()
    has_results = any(run.folder(of).names() for of in (run.captions, run.scores) if of)
    is_new = precision_of(run) == AUTO
    if is_new:
        run.settings = run.settings.changed(precision=workers_preference(run.settings).precision)
    defined, earlier, work = define_passes(), precision_of(run), count_work(run)
    preferred = settled = earlier
    if work.pending and not is_new:
        preference = workers_preference(run.settings)
        preferred = preference.precision
        if gives_way(run, preference, work, has_results):
            settled = preferred
    if run.settings.sharing.part:
        settled = agree_with_parts(run, settled)
    run.precision_chooser = "trial" if run.is_trial else "job"
    if settled == earlier:
        if preferred != earlier:
            warn_of_keeping(earlier, preferred, work)
        return defined
    if has_results and not is_new:
        warn_of_change(earlier, settled, work)
    run.settings = run.settings.changed(precision=settled)
    return define_passes()


def precision_of(run: RunDir | Recorded) -> Precision:
    return run.settings.running.precision


def count_work(run: RunDir) -> Work:
    shards = [shard for shard in run.shards if not shard.trusted]
    passes = [of for of in (run.captions, run.scores) if of]
    bound = [of for of in passes if any("precision" in model for model in of.models.values())]
    # A table counts even if its input has been copied or touched since, as most of it is reused.
    stems = {stem for of in bound for stem in run.tables_by_stem(of)}
    stored = sum(shard.stem in stems for shard in shards)
    finished = min((len(run.having(of, shards)) for of in passes), default=len(shards))
    return Work(stored, len(shards) - finished, len(shards))


def gives_way(run: RunDir, preference: Preference, work: Work, has_results: bool) -> bool:
    # On an object store, no lock tells whether other parts have begun.
    may_be_in_use = run.settings.sharing.part and not run.root.is_local
    if run.precision_chooser == "trial" or not (has_results or work.stored or may_be_in_use):
        return True
    if not (preference.is_gpu and precision_of(run) in CPU_PRECISIONS):
        return False
    if precision_of(run) == "int8":  # The alternative is to leave the GPU idle.
        return run.settings.running.device != AUTO or work.stored < work.pending
    return work.stored <= SMALL_SHARE * work.total


def agree_with_parts(run: RunDir, wanted: Precision) -> Precision:
    """The first part to come this far decides for all that overlap with it."""
    with locks.turn(run.root):
        now = run.files.read(STATE, lambda state: Recorded.parse(state, run.root)) or Recorded()
        is_settled_meanwhile = (
            now.precision_chooser == "job"
            and now.settings.running.fast == run.settings.running.fast
            and (run.precision_chooser, precision_of(run)) != ("job", precision_of(now))
        )
        agreed = locks.precision_of_parts(run.root) or (
            precision_of(now) if is_settled_meanwhile else wanted
        )
        hold_while_open(run, locks.part_in_precision(run.root, *run.settings.sharing.share, agreed))
    return cast(Precision, agreed)


def device_for(run: RunDir) -> str:
    """Only a CPU can add to the work that is stored in int8."""
    device = run.settings.running.device
    is_inherited = precision_of(run) == "int8" and run.precision_chooser != "user"
    return "cpu" if is_inherited and device == AUTO else device


def warn_of_keeping(kept: Precision, preferred: Precision, work: Work) -> None:
    log.warning(
        "going on in %s%s, like the rest of the run; --precision %s suits this machine, and would "
        "redo %d of %d shards",
        *(kept, " on the CPU" if kept == "int8" else "", preferred, work.stored, work.total),
    )


def warn_of_change(earlier: Precision, settled: Precision, work: Work) -> None:
    log.warning(
        "the run changes from %s, which another machine chose, to %s, and redoes %d of %d shards; "
        "the earlier results stay stored, and --precision %s goes back to them",
        *(earlier, settled, work.stored, work.total, earlier),
    )


def workers_preference(settings: Settings) -> Preference:
    """The machine that submits a job to Ray is often unlike those that do it."""
    running = settings.running.changed(precision=AUTO)
    if settings.sharing.engine != "ray" or not ray.is_joining():
        return own_preference(running)
    question = partial(own_preference, running)
    answers = ray.ask_workers(question, settings.sharing.workers, running.device != "cpu")
    if len(answers) == 1:
        return answers.pop()
    are_gpus = all(answer.is_gpu for answer in answers)
    return Preference("fp16" if are_gpus else "fp32", are_gpus)  # What they can all run.


def own_preference(running: InferenceSettings) -> Preference:
    from capfilt.backends.devices import choose_device  # These import torch.
    from capfilt.backends.runtime import choose_precision

    device = choose_device(running.device)
    return Preference(choose_precision(running, device), device.type != "cpu")
