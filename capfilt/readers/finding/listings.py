"""Makes shards of the entries of folders, zips and manifests, leaving out what is no sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from capfilt.io.storage import Location
from capfilt.readers.containers.entry_files import path_of, picture_of
from capfilt.readers.finding import left_out, masks
from capfilt.readers.finding.left_out import LeftOut
from capfilt.records import Entry, ListedFile, Shard, fingerprint
from capfilt.settings.reading import InputSettings


@dataclass
class Listing:
    source: Location
    entries: list[Entry]
    files: Mapping[str, ListedFile] = field(default_factory=dict, repr=False)
    """All that a folder or a zip holds, by path within it. A manifest has none."""
    earlier: Sequence[Shard] = ()
    is_whole: bool = True
    """False if only some pictures of the folder were named, so its other files are no input."""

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
    listings: list[Listing], excluded: list[Entry], skipped: LeftOut, settings: InputSettings
) -> None:
    """A mask that a table lists is a sample all the same."""
    if not any(listing.files for listing in listings):
        return
    # The mask of an excluded picture is still a mask.
    if not (found := masks.among(chain(excluded, *(one.entries for one in listings)), settings)):
        return
    for listing in listings:
        kept = []
        for entry in listing.entries:
            if listing.files and not entry.columns and picture_of(entry) in found:
                skipped.add(left_out.SERVING, *map(path_of, entry.files.values()))
            else:
                kept.append(entry)
        listing.entries = kept
