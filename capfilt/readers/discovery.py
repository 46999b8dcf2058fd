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
    """The shards of `inputs`, not yet numbered. Where they were planned `earlier`, they are split
    as they were then, so that additions disturb nothing. What is named twice is read once."""
    exclusions, earlier = Exclusions(settings.exclude), list(earlier)
    inputs = list(paths.each_of(inputs))
    expanded = [
        info
        for pattern in paths.locations_of(inputs)
        for info in paths.expand(pattern, run)
        if not exclusions.match_named(pattern, info)
    ]
    expanded += [in_memory.spool(own, run, settings) for own in paths.datasets_of(inputs)]
    named = paths.outermost(list(dict.fromkeys(expanded)))
    scanner = Scanner(settings, earlier, exclusions, named)
    found = scanner.in_inputs(run)
    listed = [own for own in found if isinstance(own, Listing)]
    listings.leave_out_masks(listed, scanner.excluded, settings)
    listings.warn_of_unread_captions(listed, settings)
    shards = [
        shard
        for own in found
        for shard in (own.shards(settings.shard_size) if isinstance(own, Listing) else [own])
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
