"""The Hub's repositories as a file system. It allows few API calls, so listings are kept."""

import posixpath
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import fsspec

from capfilt.io.hub_requests import Details, Repository, list_tree, parse

SECONDS_KEPT = 60
# After so many, the folder that holds the latest ones is listed with all that is below it.
FOLDERS_ONE_BY_ONE = 4


class Tree:
    """What has been listed of one repository."""

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self.folders: dict[str, dict[str, Details]] = {}
        self.listed_singly: list[str] = []
        self.last_listed = time.monotonic()

    def entries(self, url: str, folder: str) -> dict[str, Details]:
        """By name; none if there is no such folder. `url` is what messages name."""
        if folder not in self.folders and self.may_hold(folder):
            self.listed_singly.append(folder)
            if len(self.listed_singly) <= FOLDERS_ONE_BY_ONE:
                self.list(url, folder, whole=False)
            else:
                latest, self.listed_singly = self.listed_singly[-FOLDERS_ONE_BY_ONE:], []
                self.list(url, posixpath.commonpath(latest), whole=True)
        return self.folders.get(folder, {})

    def may_hold(self, folder: str) -> bool:
        """Whether the listings so far leave it possible that this is a folder."""
        while folder:
            folder, name = posixpath.split(folder)
            if folder in self.folders:
                return self.folders[folder].get(name, {}).get("type") == "directory"
        return True

    def list(self, url: str, folder: str, whole: bool) -> None:
        found: dict[str, dict[str, Details]] = {folder: {}}
        with suppress(FileNotFoundError):
            for entry in list_tree(url, self.repository, folder, whole):
                parent, name = posixpath.split(entry["path"])
                is_file = entry["type"] == "file"
                details = {"size": entry["size"], "blob_id": entry["oid"]} if is_file else {}
                found.setdefault(parent, {})[name] = {"type": entry["type"], "size": 0} | details
        self.folders |= found
        self.last_listed = time.monotonic()


class HubFiles(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """fsspec builds `glob` on these methods."""

    protocol = "hf"

    def __init__(self) -> None:
        super().__init__()
        self.trees: dict[Repository, Tree] = {}
        self.lock = threading.Lock()  # Threads that ask at once wait for one listing.

    def forget(self) -> None:
        self.trees = {}

    def info(self, path: str, **_: Any) -> Details:
        path = self._strip_protocol(path)
        if inside := parse(f"hf://{path}")[1]:
            details = self.entries(posixpath.dirname(path)).get(posixpath.basename(inside))
        else:
            details = {"type": "directory", "size": 0} if self.entries(path) else None
        if not details:
            raise FileNotFoundError(path)
        return details | {"name": path}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        path = self._strip_protocol(path)
        found = [own | {"name": f"{path}/{name}"} for name, own in self.entries(path).items()]
        return found if detail else [details["name"] for details in found]

    def find(self, path: str, maxdepth: int | None = None, **_: Any) -> dict[str, Details]:
        """fsspec's own would leave out a folder whose listing fails, and say nothing."""

        def below(folder: str, depth: int) -> Iterator[Details]:
            for details in self.ls(folder):
                yield details
                if details["type"] == "directory" and depth != maxdepth:
                    yield from below(details["name"], depth + 1)

        return {details["name"]: details for details in below(path, 1)}

    def put_file(self, source: str, path: str) -> None:
        fsspec.filesystem("hf").put_file(source, path)
        self.forget()

    def cp_file(self, source: str, path: str) -> None:
        self.info(source)
        fsspec.filesystem("hf").cp_file(source, path)
        self.forget()

    def rm_file(self, path: str) -> None:
        self.info(path)
        fsspec.filesystem("hf").rm_file(path)
        self.forget()

    def entries(self, path: str) -> dict[str, Details]:
        url = f"hf://{path}"
        repository, folder = parse(url)
        with self.lock:
            tree = self.trees.get(repository)
            if not tree or time.monotonic() - tree.last_listed > SECONDS_KEPT:
                tree = self.trees[repository] = Tree(repository)
            return tree.entries(url, folder)


HUB = HubFiles()
