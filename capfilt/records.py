"""The values that pass between the steps."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from capfilt.redaction import without_secrets

T = TypeVar("T")
Layout = Literal["webdataset", "parquet", "arrow", "files"]
# Its URL, size and version. For a zip's member, see readers/containers/zips.py.
ListedFile = tuple[str, int, str]
# Unicode's names for scripts, such as Latin or Cyrillic. None stands for all.
Scripts = Sequence[str] | None

TOKEN_COUNTS = ("prompt_tokens", "completion_tokens")
LATIN = ["Latin"]
WEB, SYNTHETIC, HUMAN = SOURCES = ("web", "synthetic", "human")
# The source of a text that a person has written.
EDITED = "edited"


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def evenly(items: Sequence[T], most: int) -> list[T]:
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]


class Entry(NamedTuple):
    """One sample of a folder or manifest, as listed before any image is opened."""

    key: str
    files: dict[str, ListedFile]
    """By field."""
    columns: dict[str, Any]
    image: str | None = None
    """The field that is the image."""

    @property
    def image_url(self) -> str | None:
        return self.files[self.image][0] if self.image in self.files else None


@dataclass(frozen=True)
class Shard:
    """The unit of work: a tar, a range of Parquet or Arrow rows, or some of a folder's files."""

    index: int
    """Its place in the plan, which never changes. It numbers the output files."""
    name: str
    """What users know it by."""
    layout: Layout
    url: str
    version: str
    """Changes when the input does."""
    size: int | None = None
    part: int = 0
    """Which of the shards that its file or folder is split into. Unrelated to `--part`."""
    rows: tuple[int, int] | None = None
    trusted: bool = False
    limit: int | None = None
    """In a trial: how many of its samples are read."""
    origin: tuple[str, str] | None = None
    """If it has moved unchanged: the `url` and `version` that its results are stored under."""
    table: str | None = None
    """For a tar: the URL of the table that has its texts."""
    is_pruned: bool = False
    """Whether the user has given up what it lacks, as it now is."""
    passed_over: tuple[str, ...] = ()
    """Fields with a name that is usual for a text, which in this input hold no descriptions."""
    entries: tuple[Entry, ...] = field(default=(), repr=False, compare=False)

    @property
    def identity(self) -> tuple[str, int, bool]:
        return self.url, self.part, self.trusted

    @property
    def order(self) -> tuple[str, str, int]:
        """Sorts shards by their inputs alone, whereas `index` depends on which was added first.

        A folder's shards are all equal in it: their samples are ordered by key.
        """
        return without_secrets(self.url), self.url, 0 if self.layout == "files" else self.part

    @property
    def stored_as(self) -> tuple[str, str]:
        return self.origin or (self.url, self.version)

    @property
    def image_files(self) -> list[str]:
        """The URLs that its images are read from, and that of a tar's table."""
        listed = [url for entry in self.entries if (url := entry.image_url)]
        return listed if self.layout == "files" else [self.url, *filter(None, [self.table])]

    @property
    def stem(self) -> str:
        return f"{self.index:05d}"


def by_source(shards: Iterable[Shard]) -> dict[str, list[Shard]]:
    """An input file's or folder's URL -> its shards."""
    sources: dict[str, list[Shard]] = {}
    for shard in shards:
        sources.setdefault(shard.url, []).append(shard)
    return sources


@dataclass(frozen=True)
class Sample:
    position: int
    key: str
    image: bytes | None
    texts: tuple[str, ...]
    metadata: dict[str, Any]
    extras: dict[str, bytes]
    fields: tuple[str, ...]
    """The name of everything it came with."""
    problem: str | None
    """Why it can't be used."""
    progress: float
    """The share of its shard that has been read."""
    text_fields: tuple[str, ...] = ()
    """The fields that its texts were taken from."""
    originals: tuple[str, ...] = ()
    """With `--clean-text`: each text as it came. One of which nothing is left is "" in `texts`."""


class Sentence(NamedTuple):
    text: str
    """With the space that follows it, so that a caption is its sentences joined."""
    margin: float


@dataclass(frozen=True)
class Text:
    """A web text or a caption, with what the models have said of it so far."""

    source: str
    text: str
    numbers: dict[str, float] = field(default_factory=dict)
    problem: str | None = None
    """Why it is no use. It is then stored, but neither scored nor kept."""
    sentences: Sequence[Sentence] | None = None
    """A caption's sentences, once they are scored. Empty if it is known to be only one."""
    is_sentence: bool = False
    """Whether it is one of those sentences, for which a filter may have a scale of its own."""
