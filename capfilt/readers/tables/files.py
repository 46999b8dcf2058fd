"""Opens a table's file, and tells which kind of table it is."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator

from capfilt.errors import CapfiltError, UsageError, describe
from capfilt.io.storage import Location, is_gzip
from capfilt.readers import parquet
from capfilt.readers.tables import columns, delimited, json_shapes
from capfilt.readers.tables.columns import Row
from capfilt.readers.values.image_cells import is_image
from capfilt.readers.values.texts import USUAL_ENCODINGS, decode_text
from capfilt.settings.reading import InputSettings

DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = tuple(s + gz for gz in ("", ".gz") for s in (*DELIMITED_SUFFIXES, *JSON_SUFFIXES))
GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)
MOST_EXPANSION = 200
PIECE = 2**24
JSON_START = re.compile(r"""\s*(\{\s*"|\[\s*["{\[])""")
JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)(?:"|$)')
KEYED_CAPTION = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{[^{}]*"(caption|tags)"\s*:')


def read_rows(table: Location, settings: InputSettings) -> Iterator[Row]:
    if table.name.lower().endswith(".parquet"):
        # Dates, decimals and the like have to fit in a listing, which is JSON.
        return (json.loads(json.dumps(row, default=str)) for row in parquet.manifest_rows(table))
    try:
        text = decode_text(unpacked(table), settings.encoding)
    except UnicodeError as error:
        raise UsageError(
            f"{table} is not {settings.encoding} text ({error}); save it as UTF-8, or set "
            f"--encoding: utf-8, utf-16 for Excel's Unicode Text, {USUAL_ENCODINGS}"
        ) from None
    read = json_shapes.read if is_json(table, text) else delimited.read
    return iter(read(table, text, settings))


def is_table(location: Location, settings: InputSettings) -> bool:
    """Whether a file of any suffix starts like a table that names images."""
    try:
        with location.open() as file:
            source = gzip.GzipFile(fileobj=file) if is_gzip(file) else file
            start = source.read(delimited.PEEKED_CHARACTERS)
        # A wrong --encoding is reported when the table is read. UTF-16 without its NULs is close
        # enough here.
        text = start.decode(settings.encoding, "ignore").replace("\0", "").removeprefix("\ufeff")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if is_json(location, text):
            return any(map(is_image, JSON_STRING.findall(text))) or bool(KEYED_CAPTION.match(text))
        return starts_as_delimited(text, settings)
    except (CapfiltError, OSError, UnicodeError, csv.Error, *GZIP_ERRORS):
        return False


def starts_as_delimited(text: str, settings: InputSettings) -> bool:
    dialect = delimited.find_dialect("it", text, settings)
    lines = [line for line in text.split("\n")[dialect.title_lines :] if line.strip()]
    first, *rest = csv.reader(lines[: delimited.TITLE_LINES], delimiter=dialect.separator)
    if len(first) < 2:
        return False
    if not dialect.has_header:
        # Running text may mention a picture, but not in most of its lines.
        return 2 * sum(any(map(is_image, row)) for row in (first, *rest)) > len(rest)
    if not rest:
        return False
    row = dict(zip(first, rest[0], strict=False))
    is_known = columns.image_column(row, settings) and columns.has_text_column(row, settings)
    return bool(is_known) or any(map(is_image, rest[0]))


def is_json(table: Location, text: str) -> bool:
    name = table.name.lower().removesuffix(".gz")
    if name.endswith((*DELIMITED_SUFFIXES, *JSON_SUFFIXES)):
        return name.endswith(JSON_SUFFIXES)
    return bool(JSON_START.match(text))


def unpacked(table: Location) -> bytes:
    with table.open() as file:
        if not is_gzip(file):
            return file.read()
        packed = file.read()
    pieces: list[bytes] = []
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            while piece := file.read(PIECE):
                if len(pieces) * PIECE > MOST_EXPANSION * len(packed):
                    raise UsageError(
                        f"{table} unpacks to over {MOST_EXPANSION} times its size; "
                        "if that is right, unpack it and give the result"
                    )
                pieces.append(piece)
    except GZIP_ERRORS as error:
        raise UsageError(f"{table} is cut or corrupt ({describe(error)}); fetch it again") from None
    return b"".join(pieces)
