"""Finds the files that a manifest's rows name."""

from functools import cache, cached_property
from typing import TypeVar

from capfilt.errors import UsageError
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import paths
from capfilt.readers.finding.path_index import PathIndex
from capfilt.readers.grouping import stem
from capfilt.readers.sidecars import composed, name_of
from capfilt.readers.values.image_cells import names_picture

T = TypeVar("T")

LONGEST_NAME, DEEPEST = 255, 64
FOLDERS_TRIED = 50


class ImageFinder:
    """Looks files up with one listing a folder, not one request each."""

    def __init__(self, root: Location) -> None:
        self.root = root
        self.listing = cache(Location.children)
        self.folder = cache(self._folder)
        self.pictures_by_name = cache(self._pictures_by_name)

    def __call__(self, path: str) -> FileInfo | None:
        if "\0" in path or is_url(path):  # A manifest must not make us contact a host.
            return None
        if any(len(name) > LONGEST_NAME for name in path.split("/")):
            return None
        location = self.root.resolve(path)
        if location.is_http:
            info = location.info()
        else:
            folder = self.folder(location.parent)
            info = self.listing(folder).get(location.name)
            info = info or self.spelled_otherwise(folder / location.name)
        return info if info and not info.is_folder else None

    def anywhere(self, path: str) -> FileInfo | None:
        """Find a picture at any depth under the root, by the end of its path."""
        return None if self.root.is_http else find_by_end(self.pictures, path)

    @cached_property
    def pictures(self) -> PathIndex[FileInfo]:
        return PathIndex(
            (name, info)
            for info in paths.walk(self.root, None)
            if names_picture(path := paths.relative(info.location, self.root))
            for name in (path, stem(path))
        )

    def spelled_otherwise(self, location: Location) -> FileInfo | None:
        """A table may leave out a picture's suffix, and spell its case and accents differently."""
        found = self.pictures_by_name(location.parent).get(as_typed(location.name), [])
        if len(found) > 1:
            names = " or ".join(info.location.name for info in found)
            raise UsageError(f"{location} may be {names}; write the whole name in the table")
        return found[0] if found else None

    def folder_with(self, path: str) -> Location | None:
        """A folder in the root, or the one above, from which the path does lead to a file."""
        if not self.root.is_local:
            return None
        inside = [info.location for info in self.listing(self.root).values() if info.is_folder]
        folders = [*inside[:FOLDERS_TRIED], self.root.parent]
        return next((folder for folder in folders if ImageFinder(folder)(path)), None)

    def _pictures_by_name(self, folder: Location) -> dict[str, list[FileInfo]]:
        found: dict[str, list[FileInfo]] = {}
        for name, info in self.listing(folder).items():
            for spelling in (name, stem(name)) if names_picture(name) else ():
                found.setdefault(as_typed(spelling), []).append(info)
        return found

    def _folder(self, folder: Location) -> Location:
        """Return the folder as the storage spells it."""
        if self.listing(folder) or not folder.url.startswith(f"{self.root.url}/"):
            return folder
        if folder.url.count("/") > DEEPEST:
            return folder
        siblings = self.listing(self.folder(folder.parent))
        alike = [i.location for n, i in siblings.items() if as_typed(n) == as_typed(folder.name)]
        return alike[0] if len(alike) == 1 else folder


def find_by_end(index: PathIndex[T], path: str) -> T | None:
    """Of another machine's path or of a URL, the name alone may be left."""
    return index.find(path) or (index.find(name_of(path)) if is_foreign(path) else None)


def is_foreign(path: str) -> bool:
    return path.startswith("/") or ":/" in path


def as_typed(name: str) -> str:
    return composed(name).casefold()


def is_url(path: str) -> bool:
    return ":/" in path[2:]
