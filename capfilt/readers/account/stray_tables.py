"""Finds tables that list pictures without a text, and that are not among the inputs."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from capfilt.errors import CapfiltError, UnusableSample, UsageError, describe
from capfilt.io.storage import Location
from capfilt.readers import contents, manifest, sidecars
from capfilt.readers.account.choosing import Choice
from capfilt.readers.account.drawing import Batch, Drawn
from capfilt.readers.account.offers import Offer
from capfilt.readers.account.strays import Shelf
from capfilt.readers.containers import columns
from capfilt.readers.fields import Record, look_up
from capfilt.readers.finding.path_index import PathIndex
from capfilt.readers.grouping import stem
from capfilt.readers.sidecars import name_of
from capfilt.readers.tables import columns as table_columns
from capfilt.readers.tables.finder import ImageFinder, as_typed
from capfilt.readers.values import image_cells
from capfilt.records import Shard, evenly
from capfilt.settings.reading import InputSettings

TABLES = (*manifest.SUFFIXES, ".parquet", ".txt", ".token")
SPREADSHEETS = (".xlsx", ".ods")
PROSE = re.compile(r"[^\W\d_]{2,} [^\W\d_]+ [^\W\d_]{2}|[^\W\x00-\u2e7f]{4}")
TAG = re.compile(r"<[^<>]*>")
MOST_TRIED, NAMES_TRIED, ENOUGH_NAMES = 20, 100, 10
START, LARGEST, MOST_ROWS, ROWS_JUDGED = 2**20, 256 * 2**20, 200_000, 200


def table_offers(
    shelf: Shelf, paths: Collection[str], shard: Shard, root: str, settings: InputSettings
) -> Iterator[Offer]:
    """`shard` is one of the shelf's, and `root` a folder that holds all of the input's pictures."""
    bare = list(shelf.bare)
    names = [
        name_of(path) for path in dict.fromkeys((*bare[:NAMES_TRIED], *evenly(bare, NAMES_TRIED)))
    ]
    likely = sorted(
        (path for path in paths if not sidecars.NOTES.fullmatch(name_of(path))),
        key=lambda p: (
            "caption" not in p.lower(),
            not p.lower().endswith(TABLES),
            -shelf.unused[p],
        ),
    )
    is_folder = shard.layout == "files" and not shelf.url.lower().endswith(".zip")
    for path in likely[:MOST_TRIED]:
        text, cause = start_as_text(shelf, path), ""
        is_packed = path.lower().endswith((".parquet", ".gz"))
        if not (is_packed or any(as_typed(stem(name)) in text for name in names)):
            continue
        file = Location(shelf.url).resolve(path)
        is_reachable = is_folder or path.startswith("../")
        if is_reachable and path.lower().endswith(TABLES) and shelf.unused[path] < LARGEST:
            try:
                yield from offers_in(file, shelf, shard, root if is_folder else "", settings)
                continue
            except UsageError as error:
                cause = describe(error)
            except (CapfiltError, OSError, csv.Error):
                continue
        mentioned = sum(as_typed(name) in text for name in names)
        if mentioned >= min(ENOUGH_NAMES, len(names) / 2) and (
            cause or PROSE.search(TAG.sub("|", text))
        ):
            if not is_reachable:
                remedy = f"take {path} out of {name_of(shelf.url)}, and name it as an input too"
            elif cause:
                remedy = f"correct {file}, and name it as an input too ({cause})"
            else:
                remedy = (
                    f"save {file} as CSV and name that as an input too, or write a reader for it"
                )
            yield Offer("", {(shelf.url, picture) for picture in bare}, remedy=remedy)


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
    return as_typed(data.decode(errors="ignore").replace("\0", ""))


def offers_in(
    table: Location, shelf: Shelf, shard: Shard, root: str, settings: InputSettings
) -> Iterator[Offer]:
    """Read the table as an input would be, and offer each way to take its texts."""
    if table.name.lower().endswith(".parquet") and columns.count_images(table, "parquet", settings):
        return
    rows = list(islice(manifest.read_rows(table, settings), MOST_ROWS))
    index = PathIndex((as_typed(name), p) for p in shelf.bare for name in (p, stem(p)))
    usual = table_columns.image_column(table_columns.example_of(rows[:ROWS_JUDGED]), settings)
    hits = Counter(
        path
        for row in evenly(rows, 10 * ROWS_JUDGED)
        for name, value in row.items()
        for path, cell in contents.within(name, value)
        if isinstance(cell, str) and picture_in(cell, index)
    )
    column = (
        usual
        if usual and (hits[usual] or not hits)
        else max(hits, key=hits.__getitem__, default="")
    )
    matched = {p: row for row in rows if (p := picture_in(look_up(row, column), index))}
    if not matched:
        return
    picture, first = next(iter(matched.items()))
    cell = image_cells.as_path(image_cells.pointer_in(look_up(first, column)))
    found = ImageFinder(table.parent)(cell)
    if found and found.location != Location(shelf.url).resolve(picture):
        return  # It lists other pictures, of the same names.
    drawn = [
        Drawn(Record(key, 0, column, {column: b""}, matched[key]), shard, 1)
        for key in evenly(list(matched), ROWS_JUDGED)
    ]
    choice = Choice(Batch([shard], drawn), settings)
    needed = [("image-root", root)] * bool(root and not found)
    needed += [("image-field", column)] * (column != usual)
    whole = Offer("", {(shelf.url, p) for p in matched}, (), (table.url,), tuple(needed))
    example = next((sample.texts[0] for sample in choice.samples if sample.texts), "")
    others = [*choice.for_bare_pictures(), *choice.rivals()]
    if example:
        # A tar that has texts takes a table's only if their field is named.
        is_passed_by = shard.layout == "webdataset" and len(shelf.bare) < len(shelf.pictures)
        named = tuple(choice.taken) if others or is_passed_by else ()
        yield replace(whole, example=example, fields=named)
    if example or not cell.isdigit():  # A bare number may match a picture's name by chance.
        yield from (replace(whole, example=o.example, fields=o.fields) for o in others)


def picture_in(cell: Any, index: PathIndex[str]) -> str | None:
    with suppress(UnusableSample):
        if pointer := image_cells.pointer_in(cell):
            return index.find(as_typed(image_cells.as_path(pointer)))
    return None
