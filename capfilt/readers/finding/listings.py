"""Makes shards of the entries of folders, zips and manifests, leaving out what is no sample."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice

from capfilt.errors import CapfiltError
from capfilt.io.storage import Location
from capfilt.readers import fields
from capfilt.readers.advice.nearby import Nearby
from capfilt.readers.containers import entry_files
from capfilt.readers.containers.entry_files import path_of, picture_of
from capfilt.readers.fields import Record
from capfilt.readers.finding import masks
from capfilt.readers.folder import is_metadata
from capfilt.readers.tables.columns import has_text_column
from capfilt.records import Entry, ListedFile, Shard, fingerprint
from capfilt.settings.reading import NO_FIELD, InputSettings

SOURCES_LOOKED_AT = 20

log = logging.getLogger("capfilt")


@dataclass
class Listing:
    source: Location
    entries: list[Entry]
    files: Collection[ListedFile] = field(default=(), repr=False)
    """All that a folder or a zip holds. A manifest has none."""
    earlier: Sequence[Shard] = ()

    def shards(self, size: int) -> list[Shard]:
        """Files stay in the shard that they were first put in; new ones make new shards."""
        unplaced = {entry.key: entry for entry in self.entries}
        parts = {
            shard.part: [unplaced.pop(e.key) for e in shard.entries if e.key in unplaced]
            for shard in self.earlier
            if any(entry.key for entry in shard.entries)  # Not one for a zip that was damaged.
        }
        new = list(unplaced.values())
        for part, start in enumerate(range(0, len(new), size), max(parts, default=-1) + 1):
            parts[part] = new[start : start + size]
        url = self.source.url
        return [
            Shard(-1, "", "files", url, fingerprint(entries), part=part, entries=tuple(entries))
            for part, entries in parts.items()
            if entries
        ]


def leave_out_masks(
    listings: list[Listing], excluded: list[Entry], settings: InputSettings
) -> None:
    """A mask that a table lists is a sample all the same."""
    if not any(listing.files for listing in listings):
        return
    # The mask of an excluded picture is still a mask.
    if not (found := masks.among(chain(excluded, *(one.entries for one in listings)), settings)):
        return
    left_out = []
    for listing in listings:
        kept = []
        for entry in listing.entries:
            if listing.files and not entry.columns and picture_of(entry) in found:
                left_out.append(entry.key)
            else:
                kept.append(entry)
        listing.entries = kept
    if left_out:
        log.warning(
            "left out masks and the like, such as %s (%d in all); "
            "to have them read, list them in a manifest",
            left_out[0],
            len(left_out),
        )


def warn_of_unread_captions(listings: Iterable[Listing], settings: InputSettings) -> None:
    if settings.text_field == NO_FIELD:
        return
    nearby, said = Nearby(settings), set()
    lacking = (
        (listing, bare)
        for listing in listings
        if listing.files and (bare := without_text(listing, settings))
    )
    for listing, bare in islice(lacking, SOURCES_LOOKED_AT):
        used = {f for entry in listing.entries if entry.image for f in entry.files.values()}
        unused = [f for f in listing.files if f not in used and not is_metadata(path_of(f))]
        for advice in nearby.advice(listing.source, bare, unused):
            if advice not in said:
                said.add(advice)
                log.warning("pictures have no text (%d in all), but %s", len(bare), advice)


def without_text(listing: Listing, settings: InputSettings) -> list[str]:
    """The pictures with nowhere for a text to be. The first JSON sidecar speaks for the others."""
    has_text = cache(lambda names: has_text_column(names, settings))
    bare = [
        entry
        for entry in listing.entries
        if entry.image_url and not has_text((*entry.files, *entry.columns))
    ]
    with_json = next((entry for entry in bare if "json" in entry.files), None)
    if with_json and may_have_text(with_json.files, settings):
        bare = [entry for entry in bare if "json" not in entry.files]
    return [path for entry in bare if (path := picture_of(entry))]


def may_have_text(files: Mapping[str, ListedFile], settings: InputSettings) -> bool:
    try:
        data = entry_files.Files().start_of(files["json"], settings.max_member_bytes)
    except (CapfiltError, OSError):
        return True
    return bool(fields.to_sample(Record("", 0, files={"json": data}), 0, settings).texts)
