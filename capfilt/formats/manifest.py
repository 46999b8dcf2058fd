"""Manifests: tables and annotation files that name an image file in each row."""

import csv
import io
import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import Any

from capfilt.errors import CapfiltError, UsageError, describe
from capfilt.formats import fields, parquet
from capfilt.io import images
from capfilt.io.storage import Location
from capfilt.records import Entry
from capfilt.settings.group import AUTO
from capfilt.settings.reading import InputSettings

Row = dict[str, Any]

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")
PATH_COLUMNS = (
    *("file_name", "image", "image_path", "filename", "file name", "filepath", "file_path"),
    *("path", "file", "img", "image_file"),
)
SEPARATORS = ",;\t"
TITLE_LINES = 10
PEEKED_BYTES = 2**16


def is_table(location: Location, settings: InputSettings) -> bool:
    """Whether a file of any suffix starts like a table that names images."""
    try:
        with location.open() as file:
            start = file.read(PEEKED_BYTES).decode(settings.encoding, "replace")
        lines = start.removeprefix("\ufeff").splitlines()
        skipped, separator = find_header(location, lines[:TITLE_LINES], settings)
    except (CapfiltError, OSError, csv.Error):
        return False
    return separator in lines[skipped] and len(lines) > skipped + 1


def entries(manifest: Location, settings: InputSettings) -> list[Entry]:
    """One entry an image, with its file looked up."""
    root = Location.of(settings.image_root) if settings.image_root else manifest.parent
    column, rows = rows_by_image(manifest, settings)
    find = ImageFinder(root)
    found = [Entry(key, find(key, column), row, column) for key, row in rows.items()]
    if not any(entry.files for entry in found):
        raise UsageError(
            f"none of the images in {manifest} exists, such as {root / found[0].key}; "
            "set --image-root (or --human-image-root) to the folder that its paths start from"
        )
    return found


def rows_by_image(manifest: Location, settings: InputSettings) -> tuple[str, dict[str, Row]]:
    """The column that names the images, and each image's row. Rows of one image are merged."""
    rows = read_rows(manifest, settings)
    head = list(islice(rows, 100))
    if not head:
        raise UsageError(f"{manifest} has no rows")
    example = {name: value for row in reversed(head) for name, value in row.items()}
    if not (column := fields.match(example, path_columns(settings))):
        raise fields.no_image_column(manifest, example, settings)
    if fields.is_web_address(example[column]):
        raise fields.urls_not_images(manifest)
    of_text = [name for name, value in example.items() if name != column and is_prose(value)]
    fields.check_text_column(manifest, example, of_text, settings)

    by_image: dict[str, list[Row]] = {}
    for number, row in enumerate(chain(head, rows), 1):
        own = column if column in row else fields.match(row, [column])
        path = str(row.pop(own) or "").strip().replace("\\", "/") if own else ""
        by_image.setdefault(posixpath.normpath(path) if path else f"row {number}", []).append(row)
    return column, {key: merged(same) for key, same in by_image.items()}


def merged(rows: list[Row]) -> Row:
    """A field in which the rows differ becomes a list."""
    values = {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain(*rows))}
    return {
        name: own[0] if own.count(own[0]) == len(own) else [v for one in own for v in as_list(one)]
        for name, own in values.items()
    }


class ImageFinder:
    """Looks files up with one listing a folder, not one request each."""

    def __init__(self, root: Location) -> None:
        self.root = root
        self.listing = cache(Location.children)

    def __call__(self, path: str, field: str) -> dict[str, tuple[str, int, str]]:
        if "\0" in path or ":/" in path[2:]:  # No URLs: a manifest does not choose our hosts.
            return {}
        location = self.locate(path)
        info = (
            location.info()
            if location.is_http
            else self.listing(location.parent).get(location.name)
        )
        return {field: info.listed()} if info and not info.is_folder else {}

    def locate(self, path: str) -> Location:
        if self.root.is_local:
            return Location.of(posixpath.join(self.root.url, path))
        protocol, _, rest = self.root.url.partition("://")
        host, _, folder = rest.partition("/")
        inside = posixpath.normpath(posixpath.join("/", folder, path))
        return Location(f"{protocol}://{host}{inside}")


def path_columns(settings: InputSettings) -> Iterable[str]:
    return PATH_COLUMNS if settings.image_field == AUTO else [settings.image_field]


def text_columns(settings: InputSettings) -> Iterable[str]:
    names = fields.text_fields(settings)
    return [*names, *(name.removeprefix("json.").partition(".")[0] for name in names)]


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_prose(value: Any) -> bool:
    return any(isinstance(item, str) and any(map(str.isalpha, item)) for item in as_list(value))


def read_rows(manifest: Location, settings: InputSettings) -> Iterator[Row]:
    name = manifest.name.lower()
    if name.endswith(".parquet"):
        # Dates, decimals and the like have to fit in a listing, which is JSON.
        return (json.loads(json.dumps(row, default=str)) for row in parquet.manifest_rows(manifest))
    try:
        with manifest.open() as file:
            text = fields.decode_text(file.read(), settings.encoding)
    except UnicodeError as error:
        raise UsageError(
            f"{manifest} is not {settings.encoding} text ({error}); set --encoding, such as "
            "cp1252 for Excel's plain CSV, or utf-16 for its Unicode Text"
        ) from None
    if not name.endswith((".json", ".jsonl", ".ndjson")):
        return delimited_rows(manifest, text, settings)
    if name.endswith(".json"):
        return annotation_rows(manifest, parse_json(text, f"{manifest}"))
    return (
        as_row(parse_json(line, f"line {number} of {manifest}"), manifest)
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip()
    )


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where} is not JSON ({describe(error)}); correct it") from None


def as_row(value: Any, manifest: Location) -> Row:
    if not isinstance(value, dict):
        raise UsageError(f"{manifest} has {str(value)[:40]} where a row should be a JSON object")
    return value


def annotation_rows(manifest: Location, document: Any) -> Iterator[Row]:
    """BLIP's array of pairs, COCO's annotations, or Karpathy's splits."""
    if isinstance(document, list):
        yield from (as_row(row, manifest) for row in document)
        return
    try:
        captions: dict[Any, list[str]] = {}
        for annotation in document.get("annotations", []):
            captions.setdefault(annotation["image_id"], []).append(annotation["caption"])
        for image in document["images"]:
            if "sentences" in image:
                path = posixpath.join(image.pop("filepath", ""), image.pop("filename"))
                texts = [sentence["raw"] for sentence in image.pop("sentences")]
                yield image | {"file_name": path, "captions": texts}
            else:
                yield {"captions": captions.get(image["id"], [])} | image
    except (AttributeError, KeyError, TypeError) as error:
        raise UsageError(
            f"{manifest} is not an array of rows, COCO captions or Karpathy splits "
            f"({describe(error)})"
        ) from None


def delimited_rows(manifest: Location, text: str, settings: InputSettings) -> Iterator[Row]:
    # A text over our own limit costs its sample; over csv's, it would cost the file.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    lines = io.StringIO(text)
    skipped, separator = find_header(manifest, list(islice(lines, TITLE_LINES)), settings)
    lines.seek(0)
    reader = csv.reader(
        islice(lines, skipped, None), delimiter=separator, strict=True, skipinitialspace=True
    )
    path = rf"\.({'|'.join(images.SUFFIXES)})"
    row_inside = re.compile(rf"(?im){path}{separator}|{separator}\S+{path}$")
    line = skipped + 1
    try:
        header = [name.strip() for name in next(reader)]
        named = [name.lower() for name in header if name]
        if len(set(named)) < len(named):
            raise csv.Error("two columns have the same name")
        line = skipped + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error("it has more cells than the header")
            if any("\n" in cell and row_inside.search(cell) for cell in cells):
                raise csv.Error("a stray quote swallows the rows after it")
            if any(cell.strip() for cell in cells):
                padded = chain(cells, [""] * len(header))
                yield {name: cell for name, cell in zip(header, padded, strict=False) if name}
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"can't read line {line} of {manifest}: {error}. A text with a quote, a separator or "
            "a line break must be in quotes, with its own quotes doubled"
        ) from None


def find_header(manifest: Location, lines: list[str], settings: InputSettings) -> tuple[int, str]:
    """The line, and the separator, under which the most field names that we know appear."""
    readings = {
        (number, separator): next(csv.reader([line], delimiter=separator))
        for number, line in enumerate(lines)
        for separator in SEPARATORS
    }
    if not any(readings.values()):
        raise UsageError(f"{manifest} has no rows")

    def merit(reading: tuple[int, str]) -> tuple[bool, bool, int]:
        cells = readings[reading]
        image, text = (
            fields.match(cells, path_columns(settings)),
            fields.match(cells, text_columns(settings)),
        )
        return bool(image), bool(text), sum(map(bool, cells))

    best = max(readings, key=merit)
    if not merit(best)[0]:
        raise fields.no_image_column(manifest, {c.strip(): c for c in readings[best]}, settings)
    return best
