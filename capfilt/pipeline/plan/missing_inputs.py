"""Refuses a plan that would drop results. Their input may be gone, and the output its only copy."""

from contextlib import suppress
from dataclasses import replace

from capfilt.errors import UsageError
from capfilt.io.storage import Location, for_each
from capfilt.pipeline.plan.moves import picture_mark
from capfilt.readers.containers.entry_files import picture_of
from capfilt.readers.finding import masks
from capfilt.readers.grouping import stem
from capfilt.readers.values.image_cells import is_image
from capfilt.records import Shard
from capfilt.settings.layout import DECISIONS, PLAN, STATE
from capfilt.settings.reading import InputSettings
from capfilt.store.claims import Claims
from capfilt.store.outputs import OutputFolder
from capfilt.store.run import Run
from capfilt.writers.registry import WRITERS


def without_masks(earlier: list[Shard], found: list[Shard], settings: InputSettings) -> list[Shard]:
    """A sample may turn out to be a mask once its photo is added. To leave it out is no loss."""
    present = {picture_of(entry) for shard in found for entry in shard.entries}
    absent = [e for shard in earlier for e in shard.entries if picture_of(e) not in present]
    if not absent:
        return earlier
    known = masks.among([*absent, *(e for shard in found for e in shard.entries)], settings)
    gone = known - present
    return [
        replace(shard, entries=kept, is_pruned=True) if len(kept) < len(shard.entries) else shard
        for shard in earlier
        for kept in [tuple(e for e in shard.entries if picture_of(e) not in gone)]
    ]


def refuse_losses(run: Run, earlier: list[Shard], found: list[Shard]) -> None:
    present = {url for shard in found for url in shard.image_files}
    successors = {shard.identity: shard for shard in found}
    lacking = {shard: lost(shard, successors.get(shard.identity), present) for shard in earlier}
    if STATE not in run.lost:  # Else --human may only have been forgotten.
        # A trusted set that is merely no longer named can be added again, with no model.
        lacking |= {s: [] for s in earlier if s.trusted and lacking[s] and is_unchanged(s)}
    shrunk = [shard for shard in earlier if lacking[shard]]
    exported = exported_stems(run) if shrunk else set()
    at_stake = run.having(run.scores, shrunk) + [s for s in shrunk if s.stem in exported]
    if names := sorted({name for shard in at_stake for name in lacking[shard]}):
        inputs = "--human lacks" if at_stake[0].trusted else "these inputs lack"
        raise UsageError(
            f"the run has results for {len(names)} files that {inputs}, such as {names[0]}; "
            "name them too, or pass --prune to remove their results"
        )


def lost(old: Shard, new: Shard | None, present: set[str]) -> list[str]:
    """Name what `old` was made from, and the new plan no longer has."""
    if old.layout == "files" and not old.entries:
        # Its listing is lost. If it now has fewer pictures, export will notice.
        return [] if new or old.is_pruned else [f"some of {old.url}"]
    if old.rows and old.url in present:
        is_shorter = not new or bool(new.rows and new.rows[1] < old.rows[1])
        return [f"the last rows of {old.url}"] if is_shorter else []
    keys = {entry.key for entry in new.entries} if new else set()
    in_table = (e for e in old.entries if is_image(e.columns.get(e.image or "")))
    if rows := [f"{entry.key} of {old.url}" for entry in in_table if entry.key not in keys]:
        return rows
    absent = set(old.image_files) - present
    if old.table and new and new.table:  # Another table has taken its place.
        absent.discard(old.table)
    if absent and new and old.entries:  # As when --image-root has moved.
        moved = {picture_mark(entry) for entry in new.entries}
        staying = tuple(entry for entry in old.entries if picture_mark(entry) not in moved)
        absent &= set(replace(old, entries=staying).image_files)
    return list(absent)


def is_unchanged(shard: Shard) -> bool:
    listed = [file for entry in shard.entries for file in entry.files.values()]
    versions = {url: version for url, _, version in listed} or {shard.url: shard.version}
    with suppress(OSError):
        infos = for_each(Location.info, [Location(url) for url in versions])
        return [info and info.version for info in infos] == list(versions.values())
    return False


def refuse_shorter_plan(run: Run) -> None:
    """With the plan lost, only the numbers of its shards are known."""
    if PLAN in run.lost:
        known = exported_stems(run).union(map(stem, Claims(run)[DECISIONS]))
        if lacking := known.difference(shard.stem for shard in run.shards):
            raise UsageError(
                f"the run has results for {len(lacking)} more shards than these inputs have; "
                "name all of its inputs, or pass --prune to remove those results"
            )


def exported_stems(run: Run) -> set[str]:
    """The shards that have anything in any output, current or not."""
    stems, claims = set[str](), Claims(run)
    for format, writer in WRITERS.items():
        contents = OutputFolder.of(run, format).look(beside=claims[format])
        stems.update(number for receipt in contents.receipts.values() for number in receipt.inputs)
        if contents.without_receipt(claims[format], writer.suffixes):
            return stems | {shard.stem for shard in run.shards}  # They may be of any shard.
    return stems
