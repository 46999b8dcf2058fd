"""Manifests: tables and annotation files that name an image, or hold one, in each row."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from capfilt.display import plain
from capfilt.errors import UnusableSample, UsageError
from capfilt.io.fetching import fetch_ahead
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import contents, fields
from capfilt.readers.tables import columns
from capfilt.readers.tables.columns import Row, text_columns
from capfilt.readers.tables.files import SUFFIXES, is_table, read_rows
from capfilt.readers.tables.finder import ImageFinder, is_foreign, is_url
from capfilt.readers.values import chats, image_cells
from capfilt.records import Entry, fingerprint
from capfilt.settings.group import AUTO
from capfilt.settings.reading import InputSettings

__all__ = ["SUFFIXES", "Row", "entries", "is_table", "read_rows", "rows_by_image", "text_columns"]

PATH_WIDTH = 120
MOST_GAPS = 1_000_000
ROW_CELL = re.compile(r"[^,;]+")


def entries(manifest: Location, settings: InputSettings) -> list[Entry]:
    """One entry an image, with its file looked up."""
    find = ImageFinder(Location.of(settings.image_root) if settings.image_root else manifest.parent)
    column, rows = rows_by_image(manifest, settings)

    def entry(key: str, look: Callable[[str], FileInfo | None] = find) -> Entry:
        file = None if column in rows[key] else look(key)
        return Entry(key, {column: file.listed()} if file else {}, rows[key], column)

    # A web server has no listings, so there each row takes a request.
    found = list(fetch_ahead(entry, rows) if find.root.is_http else map(entry, rows))
    if settings.image_root:
        # The paths may be another machine's, or leave out the folders.
        is_lost = not any(e.files for e in found)
        found = [
            entry(e.key, find.anywhere) if not e.files and (is_lost or is_foreign(e.key)) else e
            for e in found
        ]
    if not any(e.files or image_cells.is_image(e.columns.get(column)) for e in found):
        raise no_images(manifest, found[0], find)
    listed = {e.image_url for e in found}
    for name, key in swallowed(rows).items():
        if (file := find(name)) and file.location.url not in listed:
            raise stray_quote(manifest, key, name)
    return found


def swallowed(rows: Mapping[str, Row]) -> dict[str, str]:
    """Find the pictures that lines inside a text name, as rows would. Map each to that text's row.

    A stray quote makes one text of all rows up to the next quote. A valid text may look the same,
    so it is a fault only if such a picture exists and has no row.
    """
    return {
        image_cells.as_path(name): key
        for key, row in rows.items()
        for cell in chain.from_iterable(map(as_list, row.values()))
        if isinstance(cell, str) and "\n" in cell
        for line in cell.split("\n")
        if len(cells := ROW_CELL.findall(line)) > 1
        for name in filter(image_cells.names_picture, map(str.strip, cells))
    }


def stray_quote(manifest: object, key: str, name: str) -> UsageError:
    return UsageError(
        f"in {manifest}, a stray quote in the row of {plain(key, PATH_WIDTH)} swallows the row of "
        f"{plain(name, PATH_WIDTH)}. A text with a quote must be in quotes, with its own doubled"
    )


def no_images(manifest: Location, first: Entry, find: ImageFinder) -> UsageError:
    try:
        image_cells.pointer_in(first.columns.get(first.image or ""))
    except UnusableSample as unusable:
        message = f"no row of {manifest} can be used: {unusable.reason}"
        if unusable.reason == image_cells.SEVERAL_IMAGES:
            message += f", and a sample has one; for the first, set --image-field {first.image}.0"
        return UsageError(message)
    if is_url(first.key):
        return UsageError(
            f"{manifest} names its images by URL; write their paths, and give the start that "
            "they have in common as --image-root"
        )
    if image_cells.names_picture(first.key) and (other := find(first.key.rpartition(".")[0])):
        return UsageError(
            f"{manifest} lists {plain(first.key, PATH_WIDTH)}, but the file is "
            f"{other.location.name}; correct the suffixes in the table, or leave them out"
        )
    folder = find.folder_with(first.key) or "the folder that holds them"
    has_urls = any(map(image_cells.is_web_address, first.columns.values()))
    return UsageError(
        f"none of the images in {manifest} exists, such as "
        f"{find.root / plain(first.key, PATH_WIDTH)}; "
        f"set --image-root (or --human-image-root) to {folder}"
        + (", or fetch its URLs with img2dataset" if has_urls else "")
    )


def rows_by_image(manifest: Location, settings: InputSettings) -> tuple[str, dict[str, Row]]:
    """The column that names the images, and each image's row. Rows of one image are merged.
    A row keeps that column only if it holds something other than a path."""
    rows = with_image_on_top(read_rows(manifest, settings), settings)
    head = list(islice(rows, columns.ROWS_LOOKED_AT))
    if not head:
        raise UsageError(f"{manifest} has no rows")
    column = checked_image_column(manifest, head, settings)
    by_image: dict[str, list[Row]] = {}
    for number, row in enumerate(chain(head, rows), 1):
        by_image.setdefault(take_key(row, column) or f"row {number}", []).append(row)
    return column, {key: merged(manifest, same, settings) for key, same in by_image.items()}


def with_image_on_top(rows: Iterator[Row], settings: InputSettings) -> Iterator[Row]:
    """An image at a dotted path, or inside a chat's turn, gets a column of its own."""
    name = settings.image_field
    for row in rows:
        if name == AUTO:
            chat = fields.chat_field(row)
            if chat and not columns.image_column(row, settings):
                row |= {"image": held} if (held := chats.take_images(row[chat])) else {}
        elif "." in name and not fields.match(row, [name]):
            row |= {} if (cell := fields.look_up(row, name)) is fields.MISSING else {name: cell}
        yield row


def checked_image_column(manifest: Location, head: list[Row], settings: InputSettings) -> str:
    example = columns.example_of(head)
    named = [name for name, cell in example.items() if image_cells.is_image(cell)]
    only = named[0] if len(named) == 1 and settings.image_field == AUTO else None
    if not (column := columns.image_column(example, settings) or only):
        nested = (pair for name, value in example.items() for pair in contents.within(name, value))
        pictures = {path: cell for path, cell in nested if image_cells.is_image(cell)}
        raise fields.no_image_column(manifest, example | pictures, settings)
    with suppress(UnusableSample):
        is_remote = image_cells.is_web_address(image_cells.pointer_in(example[column]))
        if is_remote and not settings.image_root:
            raise fields.urls_not_images(manifest)
    return column


def take_key(row: Row, column: str) -> str:
    name = column if column in row else fields.match(row, [column])
    cell = row.pop(name) if name else None
    try:
        pointer = image_cells.pointer_in(cell)
    except UnusableSample:
        row[column] = cell  # The sample is dropped when it is read, with this reason.
        return ""
    if image_cells.is_base64(pointer):
        row[column] = pointer
        return fingerprint(pointer)
    return pointer and image_cells.as_path(pointer)


def merged(manifest: Location, rows: list[Row], settings: InputSettings) -> Row:
    """Merge one image's rows. A field in which they differ becomes a list."""
    if len(rows) == 1:
        return rows[0]
    # An index counts within one row, so it has to be followed before their lists are joined.
    for path in settings.named_text_fields:
        if any(map(fields.LIST_INDEX.fullmatch, path.split(".")[1:])):
            for row in rows:
                row |= (
                    {} if (value := fields.look_up(row, path)) is fields.MISSING else {path: value}
                )
    names = dict.fromkeys(chain.from_iterable(rows))
    if len(names) * len(rows) - sum(map(len, rows)) > MOST_GAPS:
        raise UsageError(f"{len(rows)} rows of {manifest} name one image, and share few fields")
    values = {name: [row.get(name) for row in rows] for name in names}
    return {
        name: cells[0]
        if cells.count(cells[0]) == len(cells)
        else [v for one in cells for v in as_list(one)]
        for name, cells in values.items()
    }


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
