"""Finds tables that list pictures without a text, and that are not among the inputs."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from capfilt.errors import CapfiltError, UnusableSample, describe
from capfilt.io.storage import Location
from capfilt.readers import contents, manifest
from capfilt.readers.account.choosing import Choice
from capfilt.readers.account.drawing import Batch, Drawn
from capfilt.readers.account.offers import Offer
from capfilt.readers.account.strays import Shelf
from capfilt.readers.containers import columns
from capfilt.readers.fields import SIDECARS, TEXT_FIELDS, Record, look_up, match
from capfilt.readers.finding.path_index import PathIndex
from capfilt.readers.grouping import stem
from capfilt.readers.sidecars import name_of
from capfilt.readers.tables.columns import example_of, image_column
from capfilt.readers.tables.finder import ImageFinder, as_typed, find_by_end
from capfilt.readers.values import image_cells
from capfilt.readers.values.structures import PHRASE
from capfilt.records import Shard, evenly
from capfilt.settings.reading import InputSettings

TABLES = (*manifest.SUFFIXES, ".parquet", ".txt", ".token")
SPREADSHEETS = (".xlsx", ".ods")
TAG = re.compile(r"<[^<>]*>")
MOST_TRIED, NAMES_TRIED, ENOUGH_NAMES, TELLING_STEM = 20, 100, 10, 6
START, LARGEST, MOST_ROWS, ROWS_JUDGED = 2**20, 128 * 2**20, 200_000, 200


@dataclass(frozen=True)
class TableSearch:
    shelf: Shelf
    shard: Shard
    """One of the shelf's."""
    root: str
    """A folder that holds all of the input's pictures, or "" if the shelf is an archive."""
    settings: InputSettings

    def offers(self, paths: Collection[str]) -> Iterator[Offer]:
        def merit(path: str) -> tuple[bool, bool, int]:
            return "caption" in path.lower(), path.lower().endswith(TABLES), self.shelf.unused[path]

        bare = list(self.shelf.bare)
        names = {as_typed(name_of(p)) for p in (*bare[:NAMES_TRIED], *evenly(bare, NAMES_TRIED))}
        # Outside the input, any text file may mention a picture.
        paths = [p for p in paths if not (p[:3] == "../" and p[-4:] == ".txt") or merit(p)[0]]
        for path in sorted(paths, key=merit, reverse=True)[:MOST_TRIED]:
            text = start_as_text(self.shelf, path)
            if path.lower().endswith((".parquet", ".gz")) or any(stem(n) in text for n in names):
                yield from self.in_file(path, text, names)

    def in_file(self, path: str, start: str, names: set[str]) -> Iterator[Offer]:
        """A file that can't be read as a table counts if its start has the names and sentences."""
        file = Location(self.shelf.url).resolve(path)
        if not (self.root or path.startswith("../")):
            remedy = f"take {path} out of {name_of(self.shelf.url)}, and name it as an input too"
        elif not path.lower().endswith(TABLES):
            remedy = f"save {file} as CSV and name that as an input too, or write a reader for it"
        elif self.shelf.unused[path] > LARGEST:
            remedy = f"name {file} as an input too"
        else:
            try:
                if (
                    offers := self.in_table(file, is_inside=not path.startswith("../"))
                ) is not None:
                    yield from offers
                    return
                remedy = f"write a reader for {file}, in which no column names the pictures"
            except (CapfiltError, OSError, csv.Error) as error:
                remedy = f"correct {file}, and name it as an input too ({describe(error)})"
        mentioned = sum(
            (name if len(stem(name)) < TELLING_STEM else stem(name)) in start for name in names
        )
        phrases = set(PHRASE.findall(TAG.sub("|", start)))
        is_undecoded = "\ufffd" in start[:-1] and path.lower().endswith(manifest.SUFFIXES)
        has_words = "caption" in path.lower() or is_undecoded or 2 * len(phrases) >= mentioned
        if has_words and mentioned >= min(ENOUGH_NAMES, len(names) / 2):
            yield Offer("", self.shelf.keys_of(self.shelf.bare), remedy=remedy)

    def in_table(self, table: Location, is_inside: bool) -> list[Offer] | None:
        """Read the table as an input would be, and offer each way to take its texts. Return None
        if no column names a picture."""
        shelf, settings = self.shelf, self.settings
        is_parquet = table.name.lower().endswith(".parquet")
        if is_parquet and columns.count_images(table, "parquet", settings):
            return []  # It has pictures of its own.
        rows = list(islice(manifest.read_rows(table, settings), MOST_ROWS))
        index = PathIndex((as_typed(name), p) for p in shelf.pictures for name in (p, stem(p)))
        usual = image_column(example_of(rows[:ROWS_JUDGED]), settings)
        column = column_of_names(rows, index, usual)
        listed = {p: row for row in rows if (p := picture_in(look_up(row, column), index))}
        if not (helped := [picture for picture in shelf.bare if picture in listed]):
            return [] if column else None
        cell = image_cells.as_path(image_cells.pointer_in(look_up(listed[helped[0]], column)))
        found = ImageFinder(table.parent)(cell)
        if found and found.location != Location(shelf.url).resolve(helped[0]):
            return []  # It lists other pictures, of the same names.
        flags = [("image-root", self.root)] if self.root and not found else []
        flags += [("image-field", column)] if column != usual else []
        # A listed picture is read without its sidecars.
        replaced = SIDECARS if self.root and len(listed) == len(shelf.pictures) else ()
        offer = Offer("", shelf.keys_of(helped), (), (table.url,), tuple(flags), replaced)
        records = [
            Record(p, 0, column, {column: b""}, listed[p]) for p in evenly(helped, ROWS_JUDGED)
        ]
        choice = Choice(Batch([self.shard], [Drawn(r, self.shard, 1) for r in records]), settings)
        if cell.isdigit() and not (is_inside or match(choice.taken, TEXT_FIELDS)):
            return []  # A stranger's row numbers may match the pictures' names by chance.
        return self.ways_to_take(offer, choice)

    def ways_to_take(self, table: Offer, choice: Choice) -> list[Offer]:
        others = [*choice.for_bare_pictures(), *choice.rivals()]
        ways = [replace(table, example=other.example, fields=other.fields) for other in others]
        if example := next((sample.texts[0] for sample in choice.samples if sample.texts), ""):
            # A tar that has texts takes a table's only if their field is named.
            has_texts = len(self.shelf.bare) < len(self.shelf.pictures)
            needs_name = others or (self.shard.layout == "webdataset" and has_texts)
            ways.insert(
                0, replace(table, example=example, fields=(*choice.taken,) if needs_name else ())
            )
        return ways


def column_of_names(rows: list[manifest.Row], index: PathIndex[str], usual: str | None) -> str:
    """The column, or the path within one, that names most of the pictures."""
    hits = Counter(
        path
        for row in evenly(rows, 10 * ROWS_JUDGED)
        for name, value in row.items()
        for path, cell in contents.within(name, value)
        if not isinstance(cell, dict) and picture_in(cell, index)
    )
    if usual and (hits[usual] or not hits):
        return usual
    return max(hits, key=hits.__getitem__, default="")


def start_as_text(shelf: Shelf, path: str) -> str:
    """Enough to look for names in. UTF-16 without its NULs is close enough for that."""
    data = shelf.start_of(path, START)
    if path.lower().endswith(SPREADSHEETS):
        with (
            suppress(zipfile.BadZipFile, zlib.error, RuntimeError),
            zipfile.ZipFile(io.BytesIO(data)) as book,
        ):
            parts = [n for n in book.namelist() if re.search("Strings|sheet1.xml|^content.xml", n)]
            data = b"".join(book.open(name).read(START) for name in parts[:3])
    return as_typed(data.decode(errors="replace").replace("\0", ""))


def picture_in(cell: Any, index: PathIndex[str]) -> str | None:
    with suppress(UnusableSample):
        if pointer := image_cells.pointer_in(cell):
            return find_by_end(index, as_typed(image_cells.as_path(pointer)))
    return None
