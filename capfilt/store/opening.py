"""How a command takes up a run directory, and leaves it as it was if the command is refused."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from capfilt.errors import UsageError
from capfilt.io import locks
from capfilt.io.storage import UNFINISHED, Location, forget_listings
from capfilt.settings.layout import PLAN, RESULTS, STATE, WORK
from capfilt.settings.run import Settings
from capfilt.store import upgrade
from capfilt.store.claims import CLAIMS, Claims, in_the_way
from capfilt.store.run import Run, listing
from capfilt.store.state import existing_run, is_capfilts, is_run, read_run, write_run
from capfilt.store.work_files import SPARE

WORK_NAMES = (
    *(STATE, PLAN, CLAIMS, "listings", "errors", "captions", "scores", "pictures", "copies"),
    *("tags", "human", "answers", "receipts", "staged", "edited", "reported.json"),
)

log = logging.getLogger("capfilt")


class OpenRun:
    """A run directory that a command holds. What it saves is provisional until `commit`."""

    def __init__(self, recorded: Run, part: str, locks_held: ExitStack) -> None:
        self.recorded = recorded
        """The run as the last command left it."""
        self._part, self._part_lock = part, locks_held.enter_context(ExitStack())
        self._saved: Run | None = None
        self._tables_before: set[str] = set()
        self.is_committed = False
        """Whether what was saved stays, even if the command is refused."""

    def save(self, run: Run) -> Run:
        """Record the run. A part must be in its `turn`, and is refused if others disagree."""
        if self._part:
            require_agreement(run, read_run(run.root))
            self._part_lock.enter_context(locks.one_part(run.root, *run.settings.sharing.share))
        else:
            remove_unfinished(run)
        run.files.begin()
        Claims(run).save()
        self._saved = write_run(run)
        self._tables_before = table_names(run)
        return self._saved

    @contextmanager
    def turn(self) -> Iterator[Run]:
        """Keeps other parts from saving meanwhile, and gives the run as they have left it."""
        if not self._part:
            yield self.recorded
            return
        with locks.turn(self.recorded.root):
            yield read_run(self.recorded.root)

    def commit(self) -> None:
        """From here on, a refusal takes nothing back."""
        if (run := self._saved) and not (self.is_committed or self._part):
            upgrade.remove_leftovers(run)
            remove_unfinished(run)
            remove_old_listings(run)
        self.recorded.files.commit()
        self.is_committed = True

    def take_back(self) -> None:
        """Model work is too dear to give up, so the settings that made any stay on record."""
        if self.is_committed or not (run := self._saved):
            return
        with self.turn():
            if self._part:
                self._part_lock.close()
            if table_names(run) - self._tables_before:
                if not self._part:
                    write_run(run.with_settings(**self.recorded.settings.selecting.flat()))
                self.is_committed = True
            elif not locks.has_running_parts(run.root):
                run.files.undo()


@contextmanager
def open_run(root: Location, create: bool, *given: Mapping[str, Any]) -> Iterator[OpenRun]:
    """Lock the run. A `--part` among the `given` settings works beside other parts."""
    if root.is_http:
        raise UsageError(f"can't write to {root}; give a folder or an s3:// path as the run")
    forget_listings()
    if is_new := not is_run(root):
        require_empty(root) if create else existing_run(root)
        Settings.build(*given)  # A mistake in them must leave no folder behind.
    work = root / WORK
    absent = [folder for folder in (work, root) if root.is_local and not folder.info()]
    dataset_copies = (work / "inputs").names()
    part = next((layer["part"] for layer in reversed(given) if "part" in layer), "")
    with ExitStack() as locks_held:
        if part:
            locks.outwait_killed_parts(root)
        else:
            locks_held.enter_context(locks.whole_run(root))
        opened = OpenRun(read_run(root) if create else existing_run(root), part, locks_held)
        for name in opened.recorded.lost:
            log.warning(
                "%s is damaged or missing, and is made again from this command", work / name
            )
        try:
            yield opened
        except UsageError:
            opened.take_back()
            if not (part or opened.is_committed):
                for name in (work / "inputs").names() - dataset_copies:
                    (work / "inputs" / name).remove()
                remove_folders(absent if is_new else [])
            raise
        opened.commit()


def require_empty(root: Location) -> None:
    """A new run must need no name that a file of the user's has."""
    if (info := root.info()) and not info.is_folder:
        raise UsageError(f"{root} is a file; give -o a folder")
    work = root / WORK
    taken = [root / name for name in sorted(root.names().intersection(RESULTS))]
    if (info := work.info()) and not info.is_folder:
        taken.append(work)
    elif not is_capfilts(work):
        taken += [
            info.location
            for name, info in work.children().items()
            if name in WORK_NAMES or (name == "lock" and info.size)  # Locking empties the file.
        ]
    if taken:
        raise in_the_way(taken[0])


def require_agreement(ours: Run, theirs: Run) -> None:
    """Parts that work at the same time must have the same shards, passes and outputs."""
    if is_same_job(ours, theirs):
        return
    if locks.has_running_parts(ours.root):
        raise UsageError(
            f"other parts are working in {ours.root} on other inputs, models or settings; "
            "give all parts the same command"
        )
    done, still_done = ({shard for shard, _ in run.scored()} for run in (theirs, ours))
    if undone := done - still_done:
        log.warning("this part's settings leave %d finished shards to do again", len(undone))


def is_same_job(ours: Run, theirs: Run) -> bool:
    passes = ((ours.captions, theirs.captions), (ours.scores, theirs.scores))
    return (
        has_same_shards(ours, theirs)
        and ours.settings.exporting == theirs.settings.exporting
        and all(
            (a.fingerprint, a.reading) == (b.fingerprint, b.reading) for a, b in passes if a and b
        )
    )


def has_same_shards(ours: Run, theirs: Run) -> bool:
    one, other = ([replace(s, is_pruned=False) for s in run.shards] for run in (ours, theirs))
    return one == other


def table_names(run: Run) -> set[str]:
    passes = filter(None, (run.captions, run.scores))
    return {f"{of.kind}/{name}" for of in passes for name in run.folder(of).names()}


def remove_old_listings(run: Run) -> None:
    current = {listing(shard).rpartition("/")[2] for shard in run.shards}
    for folder in (run.work / "listings", run.work / SPARE / "listings"):
        for name in folder.names() - current:
            (folder / name).remove()


def remove_unfinished(run: Run) -> None:
    """Remove what killed workers have left. The caller must have the run to itself."""
    for folder in (run.root, run.work, *map(run.folder, run.passes)):
        for name in folder.names():
            if name.startswith(UNFINISHED):
                (folder / name).remove()


def remove_folders(created: list[Location]) -> None:
    """Those that a refused command has created: RUN/work and, if that was all it held, RUN."""
    for folder in created[:1]:
        shutil.rmtree(folder.url, ignore_errors=True)
    for folder in created[1:]:
        with suppress(OSError):
            os.rmdir(folder.url)
