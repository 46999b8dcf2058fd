"""Lists what lies unused in and around a folder or an archive whose pictures lack texts."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

from capfilt.errors import CapfiltError
from capfilt.io import images
from capfilt.io.storage import Location
from capfilt.readers import paths, webdataset
from capfilt.readers.account.stray_tables import SPREADSHEETS, START, TABLES
from capfilt.readers.account.strays import Shelf
from capfilt.readers.containers.entry_files import Files
from capfilt.readers.finding.excluding import Exclusions
from capfilt.readers.finding.kinds import is_picture, is_tar
from capfilt.readers.grouping import family, prefixes, stem, suffix
from capfilt.readers.sidecars import NOTES, name_of
from capfilt.records import ListedFile

WORD = r"(?:caption|label|annotation|text|txt|tag|prompt|description|metadata)s?"
FOLDER_OF_TEXTS = re.compile(rf"(?i)(?:[a-z\d]+[-_ ])?{WORD}|{WORD}[-_ ][a-z\d]+")
LEVELS_ABOVE, MOST_FILES = 2, 5000


def of_listing(
    source: Location,
    pictures: Collection[str],
    bare: Collection[str],
    unused: dict[str, ListedFile],
) -> Shelf:
    files = Files()

    def start_of(path: str, size: int) -> bytes:
        with suppress(CapfiltError, OSError):
            return files.start_of(unused[path], size)
        return b""

    sizes = {path: file[1] for path, file in unused.items() if may_have_texts(path)}
    return Shelf(source.url, pictures, bare, sizes, start_of)


def may_have_texts(path: str) -> bool:
    return suffix(path) not in images.SUFFIXES and not NOTES.fullmatch(name_of(path))


def of_tar(
    tar: Location, keys: set[str], outside: dict[str, ListedFile], exclusions: Exclusions
) -> Shelf:
    """`keys` are those of the samples that have no text."""
    members = {
        m.name: m for m in webdataset.first_members(tar, START) if not exclusions.match(m.name)
    }
    pictures = [name for name in members if suffix(name) in images.SUFFIXES]
    owners = {*pictures, *map(stem, pictures)}
    unused = {
        name: m.size
        for name, m in members.items()
        if may_have_texts(name) and owners.isdisjoint(prefixes(name))
    }
    bare = [name for name in pictures if keys & {stem(name), family(name)}]
    around = of_listing(tar, pictures, bare, outside)

    def start_of(path: str, size: int) -> bytes:
        if not (member := members.get(path)):
            return around.start_of(path, size)
        return webdataset.start_of(tar, member, size)

    return Shelf(tar.url, pictures, bare, {**unused, **around.unused}, start_of)


def around(source: Location, exclusions: Exclusions) -> Iterator[tuple[str, ListedFile]]:
    """Yield the tables in the folders above `source`, and the files in folders such as
    `../captions`."""
    above, way = source, ""
    for _ in range(0 if source.is_http else LEVELS_ABOVE):
        above, way = above.parent, f"{way}../"
        with suppress(OSError):
            if not can_be_listed(above) or paths.is_run(above):
                return
            for path, file in texts_in(above, source):
                yield from [] if exclusions.match(path, file[0]) else [(way + path, file)]


def texts_in(folder: Location, source: Location) -> Iterator[tuple[str, ListedFile]]:
    children = folder.children()
    # What is named after a picture or after another tar is theirs.
    others = (i for i in children.values() if (is_picture(i) or is_tar(i)) and i.location != source)
    owners = {
        start for info in others for start in (info.location.name, *prefixes(info.location.name))
    }
    for name, info in children.items():
        is_owned = stem(name) in owners or name.endswith("_stats.json")
        if paths.is_hidden(name) or info.is_special or is_owned:
            continue
        if not info.is_folder:
            yield from [(name, info.listed())] * name.lower().endswith((*TABLES, *SPREADSHEETS))
        elif FOLDER_OF_TEXTS.fullmatch(name) and not source.is_within(info.location):
            inside = list(islice(paths.walk(info.location, None), MOST_FILES))
            if not any(map(is_picture, inside)):
                files = (file for file in inside if not file.is_folder)
                yield from ((paths.relative(f.location, folder), f.listed()) for f in files)


def can_be_listed(folder: Location) -> bool:
    """Nothing can be listed above a bucket, or above the Hub's `datasets/owner/name`."""
    steps = folder.url.partition("://")[2].split("/")
    is_local = folder.url.startswith("/") or folder.url[1:2] == ":"
    return is_local or (all(steps) and len(steps) >= (3 if folder.protocol == "hf" else 1))
