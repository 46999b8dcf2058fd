"""Tells each input's layout, and splits it into shards."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from capfilt.errors import ShardError, UsageError
from capfilt.formats import folder, manifest, parquet, paths, webdataset
from capfilt.formats.grouping import stem, suffix
from capfilt.formats.paths import Inputs
from capfilt.io import images
from capfilt.io.storage import FileInfo, Location
from capfilt.records import Entry, Layout, Shard, fingerprint
from capfilt.settings.reading import InputSettings


def find_shards(
    inputs: Inputs,
    settings: InputSettings,
    earlier: Iterable[Shard] = (),
    run: Location | None = None,
) -> list[Shard]:
    """The shards of `inputs`, not yet numbered. Where they were planned `earlier`, they are split
    as they were then, so that additions disturb nothing. What is named twice is read once."""
    expanded = (info for at in paths.locations_of(inputs) for info in paths.expand(at, run))
    named = paths.outermost(list(dict.fromkeys(expanded)))
    finder = Finder(settings, earlier)
    # Manifests first: an image that one of them lists is not also a loose picture.
    shards = finder.in_files([info for info in named if not info.is_folder], beside=named)
    pictures: dict[Location, list[FileInfo]] = {}
    folders = {info.location.url for info in named if info.is_folder}
    for info in named:
        if info.is_folder:
            shards += finder.in_folder(info.location, run)
        elif is_picture(info) and not paths.is_inside(info.location, folders):
            pictures.setdefault(info.location.parent, []).append(info)
    for parent, files in pictures.items():
        shards += finder.loose(parent, folder.with_sidecars(files, parent))
    if not shards:
        found = ", ".join(str(info.location) for info in named[:3])
        raise UsageError(f"no tars, Parquet files, images or manifests in {found or 'the input'}")
    return list({shard.identity: shard for shard in shards}.values())


def is_picture(info: FileInfo) -> bool:
    return suffix(info.location.name) in images.SUFFIXES


def is_tar(info: FileInfo) -> bool:
    return info.location.name.lower().endswith(webdataset.SUFFIXES)


def without_companions(files: list[FileInfo], beside: Iterable[FileInfo]) -> Iterator[FileInfo]:
    """Leave out images and their sidecars, and img2dataset's tables and statistics of a shard."""
    shards, owners = set(), set()
    for info in beside:
        url = info.location.url
        if is_tar(info):
            shards.add(stem(url.removesuffix(".gz")))
        elif info.is_folder and info.location.name.isdigit():
            shards.add(url)
        elif is_picture(info):
            owners |= {url, stem(url)}
    for info in files:
        url = info.location.url
        table = suffix(url) == "parquet" and stem(url) in shards
        if not (table or url.endswith("_stats.json") or url in owners or stem(url) in owners):
            yield info


class Finder:
    def __init__(self, settings: InputSettings, earlier: Iterable[Shard]) -> None:
        self.settings = settings
        self.earlier: dict[str, list[Shard]] = {}
        for shard in earlier:
            self.earlier.setdefault(shard.url, []).append(shard)
        self.in_manifests: set[str] = set()

    def in_folder(self, root: Location, run: Location | None) -> list[Shard]:
        if root.is_http:
            raise UsageError(f"can't list {root}; name its files, as in {root}/{{000..099}}.tar")
        everything = list(paths.walk(root, run))
        files = [info for info in everything if not info.is_folder]
        containers = [
            info
            for info in files
            if is_tar(info)
            or (suffix(info.location.name) == "parquet" and not folder.is_metadata(info))
        ]
        # Beside shards and no pictures, a metadata file describes the shards.
        loose = self.loose(root, files) if not containers or any(map(is_picture, files)) else []
        return loose + self.in_files(containers, beside=everything)

    def loose(self, root: Location, files: list[FileInfo]) -> list[Shard]:
        entries = folder.entries(root, files, self.settings)
        return self.from_entries(root, [e for e in entries if e.image_url not in self.in_manifests])

    def in_files(self, files: list[FileInfo], beside: list[FileInfo]) -> list[Shard]:
        return [shard for info in without_companions(files, beside) for shard in self.in_file(info)]

    def in_file(self, info: FileInfo) -> list[Shard]:
        location, name = info.location, info.location.name.lower()
        if is_tar(info):
            return [new_shard(location, "webdataset", info.version, size=info.size)]
        if name.endswith(".parquet"):
            return self.in_parquet(info)
        if name.endswith(manifest.SUFFIXES):
            return self.in_manifest(location)
        if (
            "." in name
            and not paths.is_hidden(location.name)
            and suffix(name) not in ("txt", "md", "caption")
        ):
            raise UsageError(
                f"can't read {location}; inputs are tars, Parquet files, folders of images, "
                f"and manifests ({', '.join(manifest.SUFFIXES)})"
            )
        return []

    def in_manifest(self, location: Location) -> list[Shard]:
        entries = manifest.entries(location, self.settings)
        self.in_manifests.update(url for entry in entries if (url := entry.image_url))
        return self.from_entries(location, entries)

    def in_parquet(self, info: FileInfo) -> list[Shard]:
        location, size = info.location, self.settings.shard_size
        known = self.earlier.get(location.url, [])
        if known and known[0].rows:
            if known[0].version == info.version:
                return known
            size = known[0].rows[1] if known[1:] else max(size, known[0].rows[1])
        shard = new_shard(location, "parquet", info.version)
        try:
            count = parquet.count_images(location, self.settings)
        except (ShardError, OSError):
            # It fails again when it is read, and the others go on.
            return [replace(part, version=info.version) for part in known] or [shard]
        if count is None:
            return self.in_manifest(location)
        return [
            replace(shard, part=part, rows=(start, min(start + size, count)))
            for part, start in enumerate(range(0, count, size))
        ]

    def from_entries(self, source: Location, entries: list[Entry]) -> list[Shard]:
        """Files stay in the shard that they were first put in; new ones make new shards."""
        unplaced = {entry.key: entry for entry in entries}
        parts = {
            shard.part: [unplaced.pop(e.key) for e in shard.entries if e.key in unplaced]
            for shard in self.earlier.get(source.url, [])
        }
        new, size = list(unplaced.values()), self.settings.shard_size
        for part, start in enumerate(range(0, len(new), size), max(parts, default=-1) + 1):
            parts[part] = new[start : start + size]
        return [
            replace(new_shard(source, "files", fingerprint(own)), part=part, entries=tuple(own))
            for part, own in parts.items()
            if own
        ]


def new_shard(location: Location, layout: Layout, version: str, size: int | None = None) -> Shard:
    return Shard(-1, "", layout, location.url, version, size)
