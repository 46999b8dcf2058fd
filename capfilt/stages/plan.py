"""`plan`: lists the shards of the inputs and of the trusted set."""

from collections.abc import Iterator
from dataclasses import replace

from capfilt.errors import UsageError
from capfilt.formats.discovery import find_shards
from capfilt.formats.numbering import number_shards
from capfilt.formats.paths import Inputs, refuse_results
from capfilt.formats.reading import check_fields, first_samples
from capfilt.io.storage import Location
from capfilt.records import Sample, Shard
from capfilt.rundir.state import RunDir
from capfilt.settings.reading import InputSettings


def plan_inputs(run: RunDir, inputs: Inputs, prune: bool) -> None:
    """Make the plan that of `inputs`. Shards that it had before keep their numbers and results."""
    run.settings = run.settings.changed(image_root=absolute(run.settings.reading.image_root))
    earlier = [run.with_entries(shard) for shard in run.shards if not shard.trusted]
    found = discover(run, inputs, run.settings.reading, [] if run.is_trial else earlier)
    if not prune:
        refuse_losses(run, earlier, found)
    run.shards = number_shards(found + trusted_shards(run), run.shards)
    run.whole_samples = None


def plan_trusted(run: RunDir) -> None:
    if run.is_trial:
        return
    web = [shard for shard in run.shards if not shard.trusted]
    run.shards = number_shards(web + trusted_shards(run), run.shards)


def first_of_run(run: RunDir) -> Iterator[Sample]:
    """A look at the planned input, to catch mistakes before the models spend hours."""
    web = (run.with_entries(shard) for shard in run.shards if not shard.trusted)
    return first_samples(web, run.settings.reading)


def refuse_losses(run: RunDir, earlier: list[Shard], found: list[Shard]) -> None:
    """An input that is no longer there may be gone for good, and its output the only copy."""
    present = {url for shard in found for url in shard.image_files}
    shrunk = [shard for shard in earlier if not present.issuperset(shard.image_files)]
    exported = run.exported_stems() if shrunk else set()
    at_stake = run.having(run.scores, shrunk) + [s for s in shrunk if s.stem in exported]
    if lost := sorted({url for shard in at_stake for url in shard.image_files} - present):
        raise UsageError(
            f"the run has results for {len(lost)} files that these inputs lack, such as {lost[0]}; "
            "name them too, or pass --prune to remove their results"
        )


def trusted_shards(run: RunDir) -> list[Shard]:
    if not run.settings.trusted.human:
        return []
    refuse_results(run.settings.trusted.human, run.root)
    human, root = (
        tuple(map(absolute, run.settings.trusted.human)),
        absolute(run.settings.trusted.human_image_root),
    )
    run.settings = run.settings.changed(human=human, human_image_root=root)
    settings = run.settings.reading.changed(image_root=root, **run.human.settings)
    earlier = [run.with_entries(shard) for shard in run.shards if shard.trusted]
    return [replace(shard, trusted=True) for shard in discover(run, human, settings, earlier)]


def discover(
    run: RunDir, inputs: Inputs, settings: InputSettings, earlier: list[Shard]
) -> list[Shard]:
    found = find_shards(inputs, settings, earlier, run.root)
    check_fields(found, settings)
    return found


def absolute(path: str) -> str:
    """As it is recorded, since a later command may start in another folder."""
    return path and Location.of(path).url
