"""Lists the shards of the inputs and of the trusted set."""

from collections.abc import Sequence
from dataclasses import replace

from capfilt.io.damage import DamagedFile
from capfilt.pipeline.plan import trial
from capfilt.pipeline.plan.missing_inputs import refuse_losses, refuse_shorter_plan, without_masks
from capfilt.pipeline.plan.moves import carried_over, follow_moves
from capfilt.readers.discovery import find_shards
from capfilt.readers.numbering import number_shards
from capfilt.readers.paths import Inputs, refuse_results
from capfilt.readers.reading import check_fields
from capfilt.records import Shard
from capfilt.settings.reading import InputSettings
from capfilt.store.run import Run


def plan(run: Run, inputs: Inputs, prune: bool = False, limit: int | None = None) -> Run:
    """Return the run with the shards of `inputs`. Those that it had keep their numbers and results.

    Only `prune` lets results go whose input is gone. A `limit` makes the run a trial.
    """
    if limit is not None:
        trial.require_allowed(run, limit)
    earlier, web = discover(run, inputs, run.settings.reading, trusted=False, prune=prune)
    earlier_trusted, trusted = discover_trusted(run, prune)
    shards = number_shards(web + trusted, earlier + earlier_trusted)
    run = replace(run, shards=shards, whole_samples=None)
    if not prune:
        refuse_shorter_plan(run)
    return run if limit is None else trial.cut_short(run, limit)


def plan_trusted(run: Run, prune: bool) -> Run:
    """The same for the trusted set alone, which `export` can add. A trial leaves it out."""
    if run.is_trial:
        return run
    earlier, trusted = discover_trusted(run, prune)
    return replace(run, shards=number_shards(run.web_shards + trusted, run.web_shards + earlier))


def discover_trusted(run: Run, prune: bool) -> tuple[list[Shard], list[Shard]]:
    given = run.settings.trusted
    refuse_results(given.human, run.root)
    settings = run.settings.reading.changed(image_root=given.human_image_root, **run.human.settings)
    return discover(run, given.human, settings, trusted=True, prune=prune)


def discover(
    run: Run, inputs: Inputs, settings: InputSettings, trusted: bool, prune: bool
) -> tuple[list[Shard], list[Shard]]:
    """Return the earlier shards, at any new addresses, and those found now, not yet numbered."""

    def find(earlier: Sequence[Shard]) -> list[Shard]:
        if trusted and not inputs:
            return []
        # What a trial has cut short, or what has lost its listing, is split afresh.
        unlisted = {s.url for s in earlier if s.layout == "files" and not s.entries}
        intact = [] if run.is_trial else [s for s in earlier if s.url not in unlisted]
        found = find_shards(inputs, settings, intact, run.root)
        return [replace(shard, trusted=trusted) for shard in found]

    planned = [with_any_entries(run, shard) for shard in run.shards if shard.trusted == trusted]
    found = find(planned)
    if (earlier := follow_moves(run, planned, found)) != planned:
        found = find(earlier)
    check_fields(found, settings)
    samples = without_masks(earlier, found, settings)
    if not prune:
        refuse_losses(run, samples, found)
    had_masks = {s.identity for s, was in zip(samples, earlier, strict=True) if s is not was}
    return earlier, [
        replace(shard, is_pruned=True) if prune or shard.identity in had_masks else shard
        for shard in carried_over(found, earlier)
    ]


def with_any_entries(run: Run, shard: Shard) -> Shard:
    try:
        return run.with_entries(shard)
    except DamagedFile:
        return shard
