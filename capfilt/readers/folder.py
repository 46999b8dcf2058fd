"""Folders of images, with a sidecar beside each, a `metadata` file for all, or no text."""

import posixpath
from collections.abc import Callable, Mapping

from capfilt.errors import UsageError
from capfilt.io import images
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import manifest, sidecars
from capfilt.readers.containers.entry_files import path_of, picture_of
from capfilt.readers.fields import PLAIN_TEXT, match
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
    images, and last the texts that have no image. `files` is keyed by path within it."""
    found: dict[str, Entry] = {}
    for path in filter(is_metadata, files):
        for entry in metadata_entries(path):
            key = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.key))
            if key in found:
                raise UsageError(f"two metadata files in {root} list {key}; name one as the input")
            found[key] = entry._replace(key=key, files=dict(entry.files))
    listed = set(map(picture_of, found.values()))
    for path, file in files.items():
        if (field := suffix(path)) in images.SUFFIXES and path_of(file) not in listed:
            found[path] = Entry(path, {field: file}, {}, field)
    unowned = add_sidecars(found, files, settings)
    lone_texts = [
        Entry(stem(path), {suffix(path): file}, {})
        for path, file in unowned.items()
        if suffix(path) in PLAIN_TEXT and not sidecars.NOTES.fullmatch(sidecars.name_of(path))
    ]
    return [*found.values(), *{e.key: e for e in lone_texts}.values()] if found else []


def add_sidecars(
    found: Mapping[str, Entry], files: Mapping[str, ListedFile], settings: InputSettings
) -> dict[str, ListedFile]:
    """Give the entries their sidecars, unless a row has the text. Return the other files."""
    others = {path: file for path, file in files.items() if suffix(path) not in images.SUFFIXES}
    owned: dict[str, list[tuple[str, str]]] = {}
    for field in sidecars.file_fields(settings):
        for key, path in sidecars.pair_up(field, found, others).items():
            owned.setdefault(key, []).append((path, field))
    unowned, text_columns = dict(others), list(manifest.text_columns(settings))
    for key, pairs in owned.items():
        entry = found[key]
        column = entry.columns and match(entry.columns, text_columns)
        for path, field in sorted(pairs):
            unowned.pop(path, None)
            if not column or entry.columns[column] in (None, "") or settings.named_text_fields:
                entry.files[field] = others[path]
    return unowned


def files_in(folder: Location) -> list[FileInfo]:
    children = {} if folder.is_http else folder.children()
    return [info for info in children.values() if not (info.is_folder or info.is_special)]
