"""Folders of images, with a sidecar beside each, a `metadata` file for all, or no text."""

import posixpath
from collections.abc import Callable, Iterable, Mapping

from capfilt.errors import UsageError
from capfilt.io import images
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import manifest
from capfilt.readers.containers.entry_files import path_of, picture_of
from capfilt.readers.fields import SIDECARS, match
from capfilt.readers.grouping import stem, suffix
from capfilt.records import Entry, ListedFile
from capfilt.settings.reading import InputSettings

METADATA = "metadata.jsonl"
METADATA_NAMES = (METADATA, "metadata.csv", "metadata.parquet")


def is_metadata(path: str) -> bool:
    return path.rpartition("/")[2].lower() in METADATA_NAMES


def entries(
    root: Location,
    files: Mapping[str, ListedFile],
    metadata_entries: Callable[[str], list[Entry]],
    settings: InputSettings,
) -> list[Entry]:
    """List the samples of a folder or a zip: first those that metadata files list, then the other
    images. `files` is keyed by path within it."""
    sidecars: dict[str, dict[str, ListedFile]] = {}
    for path, file in files.items():
        if field := sidecar_field(path, settings):
            sidecars.setdefault(path[: -len(field) - 1], {})[field] = file

    def beside(path: str) -> dict[str, ListedFile]:
        """Some tools write `a.txt` for `a.jpg`, and others `a.jpg.txt`."""
        return sidecars.get(stem(path), {}) | sidecars.get(path, {})

    found: dict[str, Entry] = {}
    for path in filter(is_metadata, files):
        for entry in metadata_entries(path):
            key = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.key))
            if key in found:
                raise UsageError(f"two metadata files in {root} list {key}; name one as the input")
            has_text = match(entry.columns, manifest.text_columns(settings))
            found[key] = entry._replace(
                key=key, files=entry.files | ({} if has_text else beside(key))
            )
    listed = set(map(picture_of, found.values()))
    for path, file in files.items():
        if (field := suffix(path)) in images.SUFFIXES and path_of(file) not in listed:
            found[path] = Entry(path, {field: file} | beside(path), {}, field)
    owners = {*found, *map(stem, found)}
    orphans = [
        Entry(k, lone_files, {})
        for k, lone_files in sidecars.items()
        if k not in owners and lone_files.keys() != {"json"}
    ]
    return [*found.values(), *orphans] if found else []


def sidecar_field(path: str, settings: InputSettings) -> str | None:
    """`--text-field tags` makes `a.tags` a sidecar too."""
    named = (name.lower() for name in settings.named_text_fields)
    endings = (name for name in (*named, *SIDECARS) if path.lower().endswith(f".{name}"))
    return None if suffix(path) in images.SUFFIXES else max(endings, key=len, default=None)


def files_in(folder: Location) -> list[FileInfo]:
    children = {} if folder.is_http else folder.children()
    return [info for info in children.values() if not (info.is_folder or info.is_special)]


def with_sidecars(
    pictures: Iterable[FileInfo], siblings: Iterable[FileInfo], settings: InputSettings
) -> list[FileInfo]:
    files = {picture.location.name: picture for picture in pictures}
    owners = {*files, *map(stem, files)}
    for file in siblings:
        name = file.location.name
        if (field := sidecar_field(name, settings)) and name[: -len(field) - 1] in owners:
            files[name] = file
    return list(files.values())
