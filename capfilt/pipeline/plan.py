"""`plan`: lists the shards of the inputs and of the trusted set."""

from collections.abc import Iterator
from dataclasses import replace

from capfilt.io.damage import DamagedFile
from capfilt.io.storage import Location
from capfilt.pipeline.losses import refuse_losses, refuse_shorter_plan
from capfilt.pipeline.moves import carried_over, follow_moves
from capfilt.readers.discovery import find_shards
from capfilt.readers.numbering import number_shards
from capfilt.readers.paths import Inputs, refuse_results
from capfilt.readers.reading import check_fields, first_samples
from capfilt.records import Sample, Shard
from capfilt.settings.reading import InputSettings
from capfilt.store.state import RunDir


def plan_inputs(run: RunDir, inputs: Inputs, prune: bool) -> None:
    """Make the plan that of `inputs`. Shards that it had before keep their numbers and results."""
    run.settings = run.settings.changed(image_root=absolute(run.settings.reading.image_root))
    web = discover(run, inputs, run.settings.reading, trusted=False, prune=prune)
    run.shards = number_shards(web + trusted_shards(run, prune), run.shards)
    run.whole_samples = None
    if not prune:
        refuse_shorter_plan(run)


def plan_trusted(run: RunDir, prune: bool = False) -> None:
    if run.is_trial:
        return
    web = [shard for shard in run.shards if not shard.trusted]
    run.shards = number_shards(web + trusted_shards(run, prune), run.shards)


def first_of_run(run: RunDir) -> Iterator[Sample]:
    """A look at the planned input, to catch mistakes before the models spend hours."""
    web = (run.with_entries(shard) for shard in run.shards if not shard.trusted)
    return first_samples(web, run.settings.reading)


def trusted_shards(run: RunDir, prune: bool) -> list[Shard]:
    refuse_results(run.settings.trusted.human, run.root)
    human, root = (
        tuple(map(absolute, run.settings.trusted.human)),
        absolute(run.settings.trusted.human_image_root),
    )
    run.settings = run.settings.changed(human=human, human_image_root=root)
    settings = run.settings.reading.changed(image_root=root, **run.human.settings)
    return discover(run, human, settings, trusted=True, prune=prune)


def discover(
    run: RunDir, inputs: Inputs, settings: InputSettings, trusted: bool, prune: bool
) -> list[Shard]:
    """Notes in the run's plan where any of its shards have moved to."""

    def find(earlier: list[Shard]) -> list[Shard]:
        if trusted and not inputs:
            return []
        # What a trial has cut short, or what has lost its listing, is split afresh.
        unlisted = {s.url for s in earlier if s.layout == "files" and not s.entries}
        is_cut = run.is_trial or any(shard.limit for shard in earlier)
        intact = [] if is_cut else [shard for shard in earlier if shard.url not in unlisted]
        return [
            replace(s, trusted=trusted) for s in find_shards(inputs, settings, intact, run.root)
        ]

    planned = [listed(run, shard) for shard in run.shards if shard.trusted == trusted]
    found = find(planned)
    if (earlier := follow_moves(run, planned, found)) != planned:
        found = find(earlier)
        run.shards = earlier + [shard for shard in run.shards if shard.trusted != trusted]
    check_fields(found, settings)
    if not prune:
        refuse_losses(run, earlier, found)
    return carried_over(found, earlier, prune)


def listed(run: RunDir, shard: Shard) -> Shard:
    try:
        return run.with_entries(shard)
    except DamagedFile:
        return shard


def absolute(path: str) -> str:
    """As it is recorded, since a later command may start in another folder."""
    return path and Location.of(path).url
