"""Gives each tar that has no texts of its own the table that has them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from itertools import islice

from capfilt.errors import CapfiltError, ShardError, UsageError
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import contents, fields, manifest, webdataset
from capfilt.readers.containers import columns, tar_tables
from capfilt.readers.containers.tar_tables import tar_stem
from capfilt.readers.fields import Record
from capfilt.readers.finding.excluding import Exclusions
from capfilt.records import Sample, Shard, evenly
from capfilt.settings.group import AUTO
from capfilt.settings.reading import NO_FIELD, InputSettings

TABLE_SUFFIXES = (*manifest.SUFFIXES, ".parquet")
PROBED_SAMPLES, PROBED_ROWS = 50, 100


class Pairing:
    def __init__(
        self,
        settings: InputSettings,
        earlier: Iterable[Shard],
        named: Iterable[FileInfo],
        unplaced: Mapping[FileInfo, UsageError],
        exclusions: Exclusions,
    ) -> None:
        """`unplaced` are the named tables that could not be read as manifests, with the cause."""
        self.settings, self.unplaced, self.exclusions = settings, dict(unplaced), exclusions
        self.earlier = {shard.url: shard.table for shard in earlier if shard.table}
        self.seen: dict[Location, dict[str, FileInfo]] = {}
        for info in named:
            self.seen.setdefault(info.location.parent, {})[info.location.name] = info
        self.listing = cache(listing)
        self.has_words = lru_cache(1)(has_words)
        self.placed: set[FileInfo] = set()
        self.unserved: list[Shard] = []
        self.folders_with_texts: set[Location] = set()
        self.tars_of: dict[tuple[FileInfo, str], str] = {}
        """Which tar has the picture that a shared table's path names."""

    def join(self, shards: list[Shard]) -> list[Shard]:
        tars = [shard for shard in shards if shard.layout == "webdataset"]
        beside = {tar: self.beside(Location(tar.url)) for tar in tars}
        adjacent = {table for tables in beside.values() for table in tables}
        shared = [table for table in self.unplaced if table not in adjacent]
        chosen = {tar: self.choose(tar, beside[tar], shared) for tar in tars}
        if len(shared) == 1 and shared[0] in self.placed:
            # Only the start of each tar was seen, and the table may list what comes later.
            chosen |= dict.fromkeys(self.unserved, shared[0])
        joined = {
            tar: replace(tar, table=table.location.url, version=f"{tar.version}+{table.version}")
            for tar, table in chosen.items()
            if table
        }
        for table, error in self.unplaced.items():
            if table not in self.placed:
                raise UsageError(f"{error}. {self.why_unjoined(table)}") if tars else error
        return [joined.get(shard, shard) for shard in shards]

    def why_unjoined(self, table: FileInfo) -> str:
        if self.folders_with_texts:
            return "It is not joined to tars that have texts, unless --text-field names its column"
        return "Nor does it have texts for the first pictures of a tar that lacks a table"

    def beside(self, tar: Location) -> list[FileInfo]:
        folder = tar.parent
        seen, children = self.seen.get(folder, {}), self.listing(folder)

        def sibling(name: str) -> FileInfo | None:
            info = seen.get(name) or children.get(name)
            return info if info and not (info.is_folder or info.is_special) else None

        names = (start + end for start in (tar_stem(tar), tar.name) for end in TABLE_SUFFIXES)
        tables = [info for name in names if (info := sibling(name))]
        if sibling(f"{tar_stem(tar)}_stats.json"):  # img2dataset's table repeats what the tar has.
            tables = [info for info in tables if not info.location.name.endswith(".parquet")]
        return [t for t in tables if not self.exclusions.match_under(folder, t.location)]

    def choose(self, tar: Shard, beside: list[FileInfo], shared: list[FileInfo]) -> FileInfo | None:
        for table in (*beside, *shared):
            # Even a table that no longer parses stays, so that its texts don't quietly vanish.
            if table.location.url == self.earlier.get(tar.url):
                self.placed.add(table)
                return table
        if not (beside or shared):
            return None
        if self.settings.text_field == NO_FIELD or self.has_texts(tar, beside):
            self.placed.update(beside)
            return None
        for table in (*shared, *beside):
            if self.serves(table, tar, is_shared=table in shared):
                self.placed.add(table)
                return table
        self.unserved.append(tar)
        return None

    def has_texts(self, tar: Shard, beside: list[FileInfo]) -> bool:
        folder = Location(tar.url).parent
        if not folder.is_local and folder in self.folders_with_texts:
            return True  # A request for each of thousands of tars would take long.
        unread = set(self.settings.named_text_fields)
        is_readable = False
        for sample in first_samples(tar, self.settings):
            is_readable = True
            unread -= {name for name in unread if fields.has_field(sample, name)}
            if not unread and (self.settings.text_field != AUTO or has_text(sample)):
                self.folders_with_texts.add(folder)
                return True
        # Beside a tar that can't be read, a Parquet file is most likely img2dataset's.
        return not is_readable and any(t.location.name.endswith(".parquet") for t in beside)

    def serves(self, info: FileInfo, tar: Shard, is_shared: bool) -> bool:
        location = info.location
        is_parquet = location.name.lower().endswith(".parquet")
        try:
            if is_parquet and columns.count_images(location, "parquet", self.settings) is not None:
                return False
            table = tar_tables.load(info, self.settings)
        except CapfiltError as error:
            if info in self.unplaced:
                raise UsageError(str(error)) from None
            return False
        has_words = self.has_words(table)
        if not (is_shared and has_words):
            return has_words
        names = webdataset.first_names(Location(tar.url))
        paths = {path for name in names if (path := table.path_for(name, Location(tar.url)))}
        for path in paths:
            if self.tars_of.setdefault((info, path), tar.url) != tar.url:
                raise UsageError(
                    f"several tars have {path}, so {location} could mean either; start its paths "
                    "with the tar's name, or give each tar a table of its own name"
                )
        return bool(paths)


def has_words(table: tar_tables.Table) -> bool:
    """Whether a table could add texts: in the field that the user names, or else in any."""
    records = [Record("", 0, columns=row) for row in evenly([*table.rows.values()], PROBED_ROWS)]
    if table.settings.named_text_fields:
        return any(fields.to_sample(record, 0, table.settings).texts for record in records)
    return any(field.could_be_text for field in contents.fields_of(records, table.settings))


def listing(folder: Location) -> dict[str, FileInfo]:
    """List a folder, if that is allowed. A user may be able to read a file but not to list its
    folder."""
    with suppress(OSError):
        return {} if folder.is_http else folder.children()
    return {}


def first_samples(tar: Shard, settings: InputSettings) -> Iterator[Sample]:
    """Yield a tar's first samples, read as a stream. A local tar is then read again by its headers,
    since its texts may come after all of its pictures."""
    for as_stream in (True, False) if Location(tar.url).is_local else (True,):
        with suppress(ShardError, OSError):
            records = webdataset.read(tar, settings.changed(salvage=True), as_stream)
            for record in islice(records, PROBED_SAMPLES):
                yield fields.to_sample(record, 0, settings)


def has_text(sample: Sample) -> bool:
    """Whether a picture has a text, even an unusable one."""
    if sample.image is None:
        return False
    return bool(sample.texts or (sample.problem and fields.match(sample.fields, fields.SIDECARS)))
