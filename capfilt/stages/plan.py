"""`plan`: lists the shards of the inputs and of the trusted set."""

from dataclasses import replace

from capfilt.config import AUTO, InputSettings
from capfilt.errors import UsageError
from capfilt.formats.discovery import Inputs, find_shards, number_shards, refuse_results
from capfilt.formats.reading import check_fields
from capfilt.records import Shard
from capfilt.rundir import RunDir
from capfilt.storage import Location


def plan_inputs(run: RunDir, inputs: Inputs, prune: bool) -> None:
    """Make the plan that of `inputs`. Shards that it had before keep their numbers and results."""
    found = discover(run, inputs, run.settings, trusted=False)
    identities = {shard.identity for shard in found}
    left_out = [s for s in run.shards if not s.trusted and s.identity not in identities]
    # Their inputs may be gone for good, and then the output is the only copy.
    if not prune and (with_results := run.having(run.scores, left_out)):
        raise UsageError(
            f"the run has results for {len(with_results)} shards that these inputs lack, such as "
            f"{with_results[0].url}; name them too, or pass --prune to remove their results"
        )
    run.shards = number_shards(found + trusted_shards(run), run.shards)


def plan_trusted(run: RunDir) -> None:
    web = [shard for shard in run.shards if not shard.trusted]
    run.shards = number_shards(web + trusted_shards(run), run.shards)


def trusted_shards(run: RunDir) -> list[Shard]:
    if not run.settings.human:
        return []
    refuse_results(run.settings.human, run.root)
    run.settings = replace(
        run.settings, human=tuple(Location.of(p).url for p in run.settings.human)
    )
    settings = replace(
        run.settings, image_field=AUTO, image_root="", text_field=run.settings.human_text_field
    )
    return discover(run, run.settings.human, settings, trusted=True)


def discover(run: RunDir, inputs: Inputs, settings: InputSettings, trusted: bool) -> list[Shard]:
    earlier = [run.with_entries(shard) for shard in run.shards if shard.trusted == trusted]
    found = find_shards(inputs, settings, earlier, run.root)
    check_fields(found, settings)
    return [replace(shard, trusted=True) for shard in found] if trusted else found
