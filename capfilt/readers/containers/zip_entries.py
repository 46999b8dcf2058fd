"""The samples of a zip, and of a manifest whose images lie in zips."""

import posixpath
import re
from collections.abc import Iterable, Mapping

from capfilt.errors import ShardError, UsageError
from capfilt.io import images
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import folder, manifest
from capfilt.readers.containers import entry_files, zips
from capfilt.readers.finding.path_index import PathIndex, ambiguous
from capfilt.readers.grouping import stem, suffix
from capfilt.readers.tables.finder import ImageFinder
from capfilt.records import Entry, ListedFile, Shard
from capfilt.settings.reading import InputSettings

# `images.zip/a.jpg` and the like, and the `zip://a.jpg::images.zip` of fsspec and `datasets`.
THROUGH_A_ZIP = (
    re.compile(r"(?is)zip:/+(?P<member>.+)::(?P<zip>.+\.zip)"),
    re.compile(r"(?is)(?P<zip>.+?\.zip)(?:/|::?|@/?)(?P<member>.+)"),
)


def entries(
    archive: Location, files: Mapping[str, ListedFile], settings: InputSettings
) -> list[Entry]:
    """List a zip's samples as in a folder: pictures with their sidecars, or with a metadata
    file."""
    if not (pictures := dict(pictures_among(files))):
        return []

    def metadata_entries(path: str) -> list[Entry]:
        if files[path][1] > settings.max_member_bytes:
            raise UsageError(f"{path} in {archive} is over --max-member-bytes; raise that")
        table = entry_files.Files().location(files[path], settings.max_member_bytes)
        start = posixpath.join(posixpath.dirname(path), "")
        below = {p.removeprefix(start): file for p, file in pictures.items() if p.startswith(start)}
        found = with_members(without_images(table, settings), index_of([(archive, below)]))
        if not any(entry.files for entry in found):
            raise UsageError(f"none of the images in {table} is in the zip, such as {found[0].key}")
        return found

    return folder.entries(archive, files, metadata_entries, settings)


def unreadable(archive: FileInfo, earlier: list[Shard]) -> list[Entry]:
    """Return entries for a zip that can't be listed. They keep its shards planned, and fail when
    read."""
    keys = [entry.key for shard in earlier for entry in shard.entries]
    return [Entry(key, {"zip": zips.unlisted(archive)}, {}, "zip") for key in keys or [""]]


def manifest_entries(
    table: Location, settings: InputSettings, named: Iterable[FileInfo] = ()
) -> list[Entry]:
    """List a manifest's samples, whose paths may lead into a zip.

    If none of its images is found, they are looked for in the zips that are `named` as inputs, and
    in those in the folder that the paths start from. If a zip has the table's name, only that one
    is searched.
    """
    root = Location.of(settings.image_root) if settings.image_root else table.parent
    try:
        return through_named_zips(manifest.entries(table, settings), root)
    except UsageError:
        found = through_named_zips(without_images(table, settings), root)
        if not any(entry.files for entry in found):
            at_hand = [*named, *zips_in(root)]
            namesakes = [z for z in at_hand if stem(z.location.name) == stem(table.name)]
            found = in_any_of(namesakes or at_hand, found)
        if not any(entry.files for entry in found):
            raise
        return found


def without_images(table: Location, settings: InputSettings) -> list[Entry]:
    column, rows = manifest.rows_by_image(table, settings)
    return [Entry(key, {}, row, column) for key, row in rows.items()]


def zips_in(root: Location) -> list[FileInfo]:
    if zips.is_zip(root) and (info := root.info()) and not info.is_folder:
        return [info]
    children = () if root.is_http else root.children().values()
    return [c for c in children if zips.is_zip(c.location) and not (c.is_folder or c.is_special)]


def through_named_zips(found: list[Entry], root: Location) -> list[Entry]:
    find, contents = ImageFinder(root), dict[str, dict[str, ListedFile]]()

    def followed(entry: Entry) -> Entry:
        if entry.files or not (way := next(filter(None, map_ways(entry.key)), None)):
            return entry
        if way["zip"] not in contents:
            try:
                contents[way["zip"]] = zips.listing(info) if (info := find(way["zip"])) else {}
            except ShardError as error:
                raise UsageError(str(error)) from None
        return with_image(entry, contents[way["zip"]].get(way["member"]))

    return list(map(followed, found))


def map_ways(path: str) -> Iterable[re.Match[str] | None]:
    return (way.fullmatch(path) for way in THROUGH_A_ZIP if ".zip" in path.lower())


def in_any_of(archives: list[FileInfo], found: list[Entry]) -> list[Entry]:
    contents, errors = {}, []
    for info in archives:
        try:
            contents[info.location] = dict(pictures_among(zips.listing(info)))
        except ShardError as error:
            errors.append(error)
    found = with_members(found, index_of(contents.items()))
    if errors and not all(entry.files for entry in found):
        raise UsageError(str(errors[0])) from None
    return found


def pictures_among(files: Mapping[str, ListedFile]) -> Iterable[tuple[str, ListedFile]]:
    return ((path, file) for path, file in files.items() if suffix(path) in images.SUFFIXES)


def index_of(
    archives: Iterable[tuple[Location, Mapping[str, ListedFile]]],
) -> PathIndex[ListedFile]:
    """A table may leave out a picture's suffix, or start with the zip's name."""
    return PathIndex(
        (name, file)
        for archive, pictures in archives
        for path, file in pictures.items()
        for name in (path, stem(path), f"{stem(archive.name)}/{path}")
    )


def with_members(found: list[Entry], members: PathIndex[ListedFile]) -> list[Entry]:
    taken = set()
    matched = []
    for entry in found:
        if (file := members.find(entry.key)) and file in taken:
            raise ambiguous(entry_files.path_of(file).rpartition("/")[2])
        taken.add(file)
        matched.append(with_image(entry, file))
    for name, key in manifest.swallowed({entry.key: entry.columns for entry in found}).items():
        if (file := members.find(name)) and file not in taken:
            raise manifest.stray_quote("the table", key, name)
    return matched


def with_image(entry: Entry, file: ListedFile | None) -> Entry:
    return entry._replace(files={entry.image: file}) if file and entry.image else entry
