"""Finds the files that a manifest's rows name."""

from functools import cache

from capfilt.errors import UsageError
from capfilt.io.storage import FileInfo, Location
from capfilt.readers.values.image_cells import names_picture

LONGEST_NAME = 255
FOLDERS_TRIED = 50


class ImageFinder:
    """Looks files up with one listing a folder, not one request each."""

    def __init__(self, root: Location) -> None:
        self.root = root
        self.listing = cache(Location.children)
        self.pictures_by_stem = cache(self._pictures_by_stem)

    def __call__(self, path: str) -> FileInfo | None:
        if "\0" in path or is_url(path):  # A manifest must not make us contact a host.
            return None
        if any(len(name) > LONGEST_NAME for name in path.split("/")):
            return None
        location = self.root.resolve(path)
        if location.is_http:
            info = location.info()
        else:
            info = self.listing(location.parent).get(location.name) or self.without_suffix(location)
        return info if info and not info.is_folder else None

    def moved(self, path: str) -> FileInfo | None:
        """Find an absolute path from another machine, by the longest end of it that exists under
        the root."""
        names = path.split("/") if path.startswith("/") or path[1:3] == ":/" else []
        ends = ("/".join(names[start:]) for start in range(1, len(names)))
        return next(filter(None, map(self, ends)), None)

    def without_suffix(self, location: Location) -> FileInfo | None:
        found = self.pictures_by_stem(location.parent).get(location.name, [])
        if len(found) > 1:
            names = " or ".join(info.location.name for info in found)
            raise UsageError(f"{location} may be {names}; write the suffix in the table")
        return found[0] if found else None

    def folder_with(self, path: str) -> Location | None:
        """A folder in the root, or the one above, from which the path does lead to a file."""
        if not self.root.is_local:
            return None
        inside = [info.location for info in self.listing(self.root).values() if info.is_folder]
        folders = [*inside[:FOLDERS_TRIED], self.root.parent]
        return next((folder for folder in folders if ImageFinder(folder)(path)), None)

    def _pictures_by_stem(self, folder: Location) -> dict[str, list[FileInfo]]:
        found: dict[str, list[FileInfo]] = {}
        for name, info in self.listing(folder).items():
            if names_picture(name):
                found.setdefault(name.rpartition(".")[0], []).append(info)
        return found


def is_url(path: str) -> bool:
    return ":/" in path[2:]
