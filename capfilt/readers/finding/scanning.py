"""Goes through the named files and folders, and tells each one's layout."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace

from capfilt.errors import ShardError, UsageError
from capfilt.io import images
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import folder, manifest, paths, sidecars
from capfilt.readers.containers import arrow, columns, zip_entries, zips
from capfilt.readers.containers.entry_files import path_of, picture_of
from capfilt.readers.containers.tar_tables import tar_stem
from capfilt.readers.finding import left_out, links
from capfilt.readers.finding.excluding import Exclusions
from capfilt.readers.finding.kinds import (
    is_container,
    is_data_file,
    is_picture,
    is_tar,
    is_zip,
    without_companions,
)
from capfilt.readers.finding.left_out import LeftOut
from capfilt.readers.finding.listings import Listing
from capfilt.readers.grouping import prefixes, stem, suffix
from capfilt.records import Entry, Layout, ListedFile, Shard, by_source
from capfilt.settings.reading import InputSettings

Found = list[Shard | Listing]

NOTES = ("txt", "md", "caption")  # A glob may take them in.

log = logging.getLogger("capfilt")


class Scanner:
    def __init__(
        self,
        settings: InputSettings,
        earlier: Iterable[Shard],
        exclusions: Exclusions,
        named: list[FileInfo],
    ) -> None:
        self.settings, self.exclusions, self.named = settings, exclusions, named
        self.named_zips = list(filter(is_zip, named))
        tars = (info.location for info in named if is_tar(info))
        self.tar_stems = {tar.parent / tar_stem(tar) for tar in tars}
        self.earlier = by_source(earlier)
        self.in_manifests: set[str | None] = set()
        self.excluded: list[Entry] = []
        self.left_out = LeftOut()
        self.unplaced: dict[FileInfo, UsageError] = {}
        """Named tables that are no manifests. They may yet belong to a tar."""

    def in_inputs(self, run: Location | None) -> Found:
        # Manifests first: an image that one of them lists is not also a loose picture.
        files = [info for info in self.named if not info.is_folder]
        found = self.in_files([info for info in files if not is_zip(info)], beside=self.named)
        pictures: dict[Location, list[FileInfo]] = {}
        folders = {info.location.url for info in self.named if info.is_folder}
        for info in self.named:
            if info.is_folder:
                found += self.in_folder(info.location, run)
            elif is_picture(info) and not paths.is_inside(info.location, folders):
                pictures.setdefault(info.location.parent, []).append(info)
        found += [self.in_pictures(parent, named) for parent, named in pictures.items()]
        return found + self.in_files(self.named_zips, beside=self.named)

    def in_folder(self, root: Location, run: Location | None) -> Found:
        if root.is_http:
            raise UsageError(f"can't list {root}; name its files, as in {root}/{{000..099}}.tar")
        everything = list(paths.walk(root, run, self.left_out))
        files = [info for info in everything if not info.is_folder]
        arrow.require_whole(files)
        files = self.without_excluded(root, files)
        containers = list(filter(is_container, files))
        # Beside shards and no pictures, a metadata file describes the shards.
        has_metadata = not containers or any(map(is_picture, files))
        loose = self.loose(root, files, has_metadata)
        found = [loose, *self.in_files(containers, beside=everything)]
        others = [info for info in files if is_zip(info) or arrow.is_arrow(info)]
        others = list(without_companions(others, everything))
        return found + self.in_others(others, loose, is_alone=not (loose.entries or found[1:]))

    def in_others(self, files: list[FileInfo], loose: Listing, is_alone: bool) -> Found:
        """Beside other data, a zip or an Arrow file is as likely a backup or a cache of it."""
        used = {entry.image_url for entry in loose.entries}
        wanted = [info for info in files if is_alone or info.location.url in used]
        unread = (info.location.url for info in files if info not in (*wanted, *self.named))
        self.left_out.add(left_out.BESIDE_OTHER_DATA, *unread)
        return [found for info in wanted for found in self.in_file(info)]

    def in_pictures(self, parent: Location, pictures: list[FileInfo]) -> Listing:
        """For those that were named one by one, or by a glob."""
        siblings = self.without_excluded(parent, folder.files_in(parent))
        taken = [info for info in siblings if not is_picture(info)]
        listing = self.loose(parent, [*pictures, *taken], has_metadata=False)
        # What is named after the pictures that were not named is theirs.
        unnamed = {i.location.name for i in siblings if is_picture(i)} - listing.files.keys()
        owners = {*unnamed, *map(stem, unnamed)}
        files = {name: f for name, f in listing.files.items() if owners.isdisjoint(prefixes(name))}
        entries = [entry for entry in listing.entries if entry.image]
        return replace(listing, entries=entries, files=files, is_whole=False)

    def without_excluded(self, root: Location, files: list[FileInfo]) -> list[FileInfo]:
        """An excluded picture is taken out later, together with its sidecars."""
        if not self.settings.exclude:
            return files
        match = self.exclusions.match_under
        urls = (i.location.url for i in files if not is_picture(i) and match(root, i.location))
        self.left_out.add(left_out.EXCLUDED, *urls)
        return [info for info in files if info.location.url not in self.left_out]

    def loose(self, root: Location, files: list[FileInfo], has_metadata: bool) -> Listing:
        roots = [root, *(info.location for info in self.named if info.is_folder)]
        outside = links.leading_outside(
            [i for i in files if i.is_link and not is_data_file(i)], roots
        )
        self.left_out.add(left_out.LINKED_OUTSIDE, *sorted(i.location.url for i in outside))
        by_path = self.texts_elsewhere(root) | {
            paths.relative(info.location, root): info.listed()
            for info in files
            if not (info.is_link and info in outside)
        }

        def metadata_entries(path: str) -> list[Entry]:
            table = Location(by_path[path][0])
            return zip_entries.manifest_entries(table, self.settings) if has_metadata else []

        entries = self.unlisted(folder.entries(root, by_path, metadata_entries, self.settings))
        in_zips = (e for e in entries if e.image_url and e.image_url != picture_of(e))
        self.in_manifests.update(map(picture_of, in_zips))
        return self.listing(root, entries, by_path)

    def texts_elsewhere(self, root: Location) -> dict[str, ListedFile]:
        """The files that a `--text-field` such as `../captions/*.txt` leads out to."""
        ways = {sidecars.folder_of(f) for f in self.settings.named_text_fields if f[:3] == "../"}
        return {
            f"{way}/{paths.relative(info.location, root.resolve(way))}": info.listed()
            for way in sorted(ways)
            for info in paths.walk(root.resolve(way), None)
            if not (info.is_folder or is_picture(info) or folder.is_metadata(info.location.name))
        }

    def unlisted(self, entries: list[Entry]) -> list[Entry]:
        return [e for e in entries if not e.image_url or picture_of(e) not in self.in_manifests]

    def listing(
        self, source: Location, entries: list[Entry], files: Mapping[str, ListedFile] | None = None
    ) -> Listing:
        kept: list[Entry] = []
        for entry in entries:
            is_excluded = self.exclusions.match(entry.key, entry.image_url)
            (self.excluded if is_excluded else kept).append(entry)
            if is_excluded:
                self.left_out.add(left_out.EXCLUDED, *map(path_of, entry.files.values()))
        return Listing(source, kept, files or {}, self.earlier.get(source.url, []))

    def in_files(self, files: list[FileInfo], beside: list[FileInfo]) -> Found:
        wanted = list(without_companions(files, beside))
        tables = (i.location.url for i in {*files} - {*wanted} if is_container(i))
        self.left_out.add(left_out.COMPANION, *sorted(tables))
        return [found for info in wanted for found in self.in_file(info)]

    def in_file(self, info: FileInfo) -> Found:
        location, name = info.location, info.location.name.lower()
        if is_tar(info):
            return [Shard(-1, "", "webdataset", location.url, info.version, info.size)]
        if is_zip(info):
            return self.in_zip(info)
        if name.endswith(".parquet") or arrow.is_arrow(info):
            return self.in_rows(info, "arrow" if arrow.is_arrow(info) else "parquet")
        if name.endswith(manifest.SUFFIXES) or (
            suffix(name) != "md" and manifest.is_table(location, self.settings)
        ):
            return self.in_manifest(info)
        if "." in name and suffix(name) not in NOTES and not paths.is_hidden(location.name):
            raise UsageError(
                f"can't read {location}; inputs are tars, zips, Parquet and Arrow files, folders "
                "of images, and manifests (CSV, TSV, JSON, JSON Lines)"
            )
        return []

    def in_manifest(self, info: FileInfo) -> Found:
        table = info.location
        try:
            if table.parent / stem(table.name) in self.tar_stems:  # Then no zip is meant.
                entries = manifest.entries(table, self.settings)
            else:
                entries = zip_entries.manifest_entries(table, self.settings, self.named_zips)
        except UsageError as error:
            self.unplaced[info] = error
            return []
        self.in_manifests.update(map(picture_of, entries))
        return [self.listing(table, entries)]

    def in_zip(self, info: FileInfo) -> Found:
        try:
            files = {
                path: file
                for path, file in zips.listing(info).items()
                if suffix(path) in images.SUFFIXES or not self.exclusions.match(path)
            }
            entries = zip_entries.entries(info.location, files, self.settings)
        except (ShardError, OSError):
            # It fails again when it is read, and the others go on.
            known = self.earlier.get(info.location.url, [])
            return [Listing(info.location, zip_entries.unreadable(info, known), earlier=known)]
        if not entries:
            log.warning("%s holds no pictures; if it holds shards, unzip it", info.location)
        return [self.listing(info.location, self.unlisted(entries), files)]

    def in_rows(self, info: FileInfo, layout: Layout) -> Found:
        earlier = self.earlier.get(info.location.url, [])
        if (shards := columns.split(info, layout, earlier, self.settings)) is not None:
            return [*shards]
        if layout == "arrow":
            raise UsageError(
                f"{info.location} has no column of images; if it has their paths, save it as "
                "Parquet or JSON Lines, or give the loaded dataset to capfilt.run()"
            )
        return self.in_manifest(info)
