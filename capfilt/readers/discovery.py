"""Splits the inputs into shards."""

from collections.abc import Iterable

from capfilt.errors import UsageError
from capfilt.io.storage import Location
from capfilt.readers import paths, webdataset
from capfilt.readers.finding import in_memory, listings
from capfilt.readers.finding.excluding import Exclusions
from capfilt.readers.finding.listings import Listing
from capfilt.readers.finding.scanning import Scanner
from capfilt.readers.finding.tar_pairing import Pairing
from capfilt.readers.paths import Inputs
from capfilt.records import Shard
from capfilt.settings.reading import InputSettings


def find_shards(
    inputs: Inputs,
    settings: InputSettings,
    earlier: Iterable[Shard] = (),
    run: Location | None = None,
) -> list[Shard]:
    """Return the shards of `inputs`, not yet numbered. An input that was planned `earlier` is split
    as it was then, so that additions disturb nothing. An input that is named twice is read once."""
    exclusions, earlier = Exclusions(settings.exclude), list(earlier)
    inputs = list(paths.each_of(inputs))
    expanded = [
        info
        for pattern in paths.locations_of(inputs)
        for info in paths.expand(pattern, run)
        if not exclusions.match_named(pattern, info)
    ]
    expanded += [in_memory.spool(dataset, run, settings) for dataset in paths.datasets_of(inputs)]
    named = paths.outermost(list(dict.fromkeys(expanded)))
    scanner = Scanner(settings, earlier, exclusions, named)
    found = scanner.in_inputs(run)
    listed = [item for item in found if isinstance(item, Listing)]
    listings.leave_out_masks(listed, scanner.excluded, settings)
    listings.warn_of_unread_captions(listed, settings)
    shards = [
        shard
        for item in found
        for shard in (item.shards(settings.shard_size) if isinstance(item, Listing) else [item])
    ]
    shards = list({shard.identity: shard for shard in shards}.values())
    shards = Pairing(settings, earlier, named, scanner.unplaced, exclusions).join(shards)
    if not shards:
        where = ", ".join(str(info.location) for info in named[:3]) or "the input"
        but = ", but for what --exclude matches" if exclusions.matched else ""
        raise UsageError(f"no tars, Parquet files, images or manifests in {where}{but}")
    if exclusions.unmatched:
        tars = [Location(shard.url) for shard in shards if shard.layout == "webdataset"]
        exclusions.warn_of_unmatched(webdataset.first_names(tars[0]) if tars else [])
    return shards
