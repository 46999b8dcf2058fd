"""Matches the paths in a table with those in an archive, which often start in another folder."""

import unicodedata
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from capfilt.errors import UsageError

T = TypeVar("T")

DEEPEST = 16


class PathIndex(Generic[T]):
    """`a.jpg` finds `images/a.jpg`, and the reverse. `cats/a.jpg` never finds `dogs/a.jpg`."""

    def __init__(self, items: Iterable[tuple[str, T]]) -> None:
        self.whole: dict[str, list[T]] = {}
        self.ends: dict[str, list[T]] = {}
        for path, item in items:
            whole, *ends = endings(path)
            for index, name in [(self.whole, whole), *((self.ends, end) for end in ends)]:
                # Two are enough to tell that a name is ambiguous.
                if len(found := index.setdefault(name, [])) < 2 and item not in found:
                    found.append(item)

    def find(self, path: str) -> T | None:
        whole, *ends = endings(path)
        options = (self.whole.get(whole), self.ends.get(whole), *map(self.whole.get, ends))
        if not (found := next(filter(None, options), None)):
            return None
        if found[1:]:
            raise ambiguous(path)
        return found[0]


def endings(path: str) -> Iterator[str]:
    """`a/b/c` -> `a/b/c`, `b/c`, `c`. macOS spells accents in file names in its own way."""
    whole = unicodedata.normalize("NFC", path)
    steps = whole.split("/")
    yield whole
    yield from ("/".join(steps[at:]) for at in range(max(1, len(steps) - DEEPEST), len(steps)))


def ambiguous(path: str) -> UsageError:
    return UsageError(
        f"{path} could mean several pictures; in the table, write each path as its archive has it"
    )
