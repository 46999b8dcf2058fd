"""Splits the inputs into shards."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from capfilt.errors import UsageError
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import own_reader, paths, webdataset
from capfilt.readers.containers.entry_files import path_of
from capfilt.readers.finding import in_memory, listings
from capfilt.readers.finding.excluding import Exclusions
from capfilt.readers.finding.left_out import LeftOut
from capfilt.readers.finding.listings import Listing
from capfilt.readers.finding.scanning import Scanner
from capfilt.readers.finding.tar_pairing import Pairing
from capfilt.readers.folder import is_metadata
from capfilt.readers.paths import Dataset, Inputs
from capfilt.records import ListedFile, Shard
from capfilt.settings.reading import InputSettings


@dataclass(frozen=True)
class Inventory:
    """All that the inputs hold."""

    shards: list[Shard]
    """Not yet numbered."""
    listings: list[Listing]
    """Of the folders, zips and manifests, with the files that are in no sample too."""
    left_out: LeftOut

    @cached_property
    def in_use(self) -> set[str | None]:
        """The paths of the files that the pictures' samples are made from."""
        entries = (e for listing in self.listings for e in listing.entries if e.image is not None)
        files = {path_of(file) for entry in entries for file in entry.files.values()}
        files.update(listing.source.url for listing in self.listings)
        return {*files, *(url for shard in self.shards for url in (shard.url, *shard.image_files))}

    def unused(self, listing: Listing) -> dict[str, ListedFile]:
        """The files of a folder or a zip that are in no picture's sample, for no known reason."""
        has_rows = any(entry.columns for entry in listing.entries)
        return {
            path: file
            for path, file in listing.files.items()
            if path_of(file) not in self.in_use
            and path_of(file) not in self.left_out
            and not (has_rows and is_metadata(path))
        }


def find_shards(
    inputs: Inputs,
    settings: InputSettings,
    earlier: Iterable[Shard] = (),
    run: Location | None = None,
) -> list[Shard]:
    return take_inventory(inputs, settings, earlier, run).shards


def take_inventory(
    inputs: Inputs,
    settings: InputSettings,
    earlier: Iterable[Shard] = (),
    run: Location | None = None,
) -> Inventory:
    """An input that was planned `earlier` is split as it was then, so that additions disturb
    nothing. An input that is named twice is read once."""
    exclusions, earlier = Exclusions(settings.exclude), list(earlier)
    sources = list(paths.with_splits(inputs))
    named = named_files(sources, exclusions, run, settings)
    scanner = Scanner(settings, earlier, exclusions, named)
    found = scanner.in_inputs(run)
    for source, reader in own_readers(source for _, source in sources).items():
        entries = own_reader.entries(reader, in_memory.copies_folder(run), settings)
        found.append(scanner.listing(source, entries))
    listed = [item for item in found if isinstance(item, Listing)]
    listings.leave_out_masks(listed, scanner.excluded, scanner.left_out, settings)
    shards = [
        shard
        for item in found
        for shard in (item.shards(settings.shard_size) if isinstance(item, Listing) else [item])
    ]
    shards = list({shard.identity: shard for shard in shards}.values())
    shards = Pairing(settings, earlier, named, scanner.unplaced, exclusions).join(shards)
    if not shards:
        raise nothing_to_read(named, listed, exclusions)
    if exclusions.unmatched:
        tars = [Location(shard.url) for shard in shards if shard.layout == "webdataset"]
        exclusions.warn_of_unmatched(webdataset.first_names(tars[0]) if tars else [])
    return Inventory(shards, listed, scanner.left_out)


def named_files(
    sources: list[tuple[str, paths.Source]],
    exclusions: Exclusions,
    run: Location | None,
    settings: InputSettings,
) -> list[FileInfo]:
    expanded = [
        info
        for pattern in paths.locations_of([source for _, source in sources])
        for info in paths.expand(pattern, run)
        if not exclusions.match_named(pattern, info)
    ]
    expanded += [
        in_memory.spool(source, split, run, settings)
        for split, source in sources
        if isinstance(source, Dataset)
    ]
    return paths.outermost(list(dict.fromkeys(expanded)))


def own_readers(sources: Iterable[paths.Source]) -> dict[Location, paths.Reader]:
    """The users' functions, by address. One function may come twice, with other arguments."""
    readers: dict[Location, paths.Reader] = {}
    for source in dict.fromkeys(s for s in sources if callable(s) or paths.names_reader(s)):
        reader = source if callable(source) else own_reader.load(str(source))
        address = own_reader.address(reader)
        readers[Location(f"{address}-{len(readers)}") if address in readers else address] = reader
    return readers


def nothing_to_read(
    named: list[FileInfo], listed: list[Listing], exclusions: Exclusions
) -> UsageError:
    where = ", ".join(str(info.location) for info in named[:3]) or "the input"
    but = ", but for what --exclude matches" if exclusions.matched else ""
    example = next((path for listing in listed for path in listing.files), None)
    others = f"; a table or the like, such as {example}, is read only if you name it"
    return UsageError(
        f"no tars, Parquet files, images or manifests in {where}{but}{others if example else ''}"
    )
