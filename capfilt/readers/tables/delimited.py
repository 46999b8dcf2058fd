"""CSV and its relatives: any of four separators, with or without a header."""

import csv
import io
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import NamedTuple

from capfilt.errors import UsageError
from capfilt.readers import fields
from capfilt.readers.tables import cells, columns
from capfilt.readers.tables.columns import Row
from capfilt.readers.values.image_cells import is_image, is_web_address, names_picture
from capfilt.settings.reading import InputSettings

SEPARATORS = ",;\t|"
# Texts seldom have these, so the tools that write them often quote nothing.
RARE_SEPARATORS = "\t|"
TITLE_LINES = 10
PEEKED_CHARACTERS = 2**16
MOST_CELLS_A_CHARACTER = 20


class Dialect(NamedTuple):
    title_lines: int
    separator: str
    has_header: bool


class Fault(Exception):
    def __init__(self, cause: csv.Error, line: int) -> None:
        self.cause, self.line = cause, line


def read(where: object, text: str, settings: InputSettings) -> list[Row]:
    # Raise csv's limit: a text over it would fail the whole file, and over ours only its sample.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    dialect = find_dialect(where, text, settings)
    try:
        table = list(split(text, dialect))
    except Fault as fault:
        if not (table := split_unquoted(text, dialect)):
            raise UsageError(
                f"can't read line {fault.line} of {where}: {fault.cause}. A text with a quote, "
                "a separator or a line break must be in quotes, with its own quotes doubled"
            ) from None
    if len(table) * len(table[0]) > MOST_CELLS_A_CHARACTER * len(text):
        raise UsageError(f"the rows of {where} lack nearly all of its {len(table[0])} columns")
    if dialect.has_header:
        rows = with_header(where, table)
    else:
        rows = columns.with_names(where, table, settings)
    cells.interpret(where, rows, settings)
    return rows


def with_header(where: object, table: list[list[str]]) -> list[Row]:
    header = [name.strip() for name in table[0]]
    named = [name.lower() for name in header if name]
    if len(set(named)) < len(named):
        raise UsageError(
            f"two columns of {where} have the same name: it has {fields.listed(named)}"
        )
    return [
        {name: cell for name, cell in zip_longest(header, row, fillvalue="") if name}
        for row in table[1:]
        if row != table[0]  # Files that were joined repeat their header.
    ]


def split(text: str, dialect: Dialect, quoted: bool = True) -> Iterator[list[str]]:
    """The rows that are not blank, none of them longer than the first."""
    reader = csv.reader(
        islice(io.StringIO(text), dialect.title_lines, None),
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=True,
        skipinitialspace=True,
    )
    line, width, is_rare = dialect.title_lines + 1, 0, dialect.separator in RARE_SEPARATORS
    try:
        for row in reader:
            width = width or len(row)
            if any(cell.strip() for cell in row[width:]):
                first = "header" if dialect.has_header else "first row"
                raise csv.Error(f"it has more cells than the {first}")
            if is_rare and any("\n" in c and holds_rows(c, dialect.separator) for c in row):
                raise csv.Error("a stray quote swallows the rows after it")
            if any(cell.strip() for cell in row):
                yield row[:width]
            line = dialect.title_lines + reader.line_num + 1
    except csv.Error as error:
        raise Fault(error, line) from None


def holds_rows(cell: str, separator: str) -> bool:
    return separator in cell and any(
        map(names_picture, cell.replace("\n", separator).split(separator))
    )


def split_unquoted(text: str, dialect: Dialect) -> list[list[str]]:
    """Split with quotes as plain characters. Return [] unless each line is then plainly one row."""
    if dialect.separator not in RARE_SEPARATORS:
        return []
    try:
        table = list(split(text, dialect, quoted=False))
    except Fault:
        return []
    rows = table[1:] if dialect.has_header else table
    is_quoted = any(cell[:1] == cell[-1:] == '"' and '""' in cell for row in rows for cell in row)
    return table if not is_quoted and all(any(map(is_image, row)) for row in rows) else []


def find_dialect(where: object, text: str, settings: InputSettings) -> Dialect:
    """Choose the header line and the separator that give the most field names that we know."""
    lines = text[:PEEKED_CHARACTERS].split("\n")[:TITLE_LINES]
    readings = {
        Dialect(number, separator, True): next(
            csv.reader([line], delimiter=separator, skipinitialspace=True)
        )
        for number, line in enumerate(lines)
        for separator in SEPARATORS
    }
    if not any(cell.strip() for row in readings.values() for cell in row):
        raise UsageError(f"{where} has no rows")

    def merit(dialect: Dialect) -> tuple[bool, bool, int]:
        row = readings[dialect]
        image = fields.match(row, columns.image_columns(settings))
        if any(is_data(cell) for cell in row if cell != image):  # A caption may be "image".
            return False, False, 0
        return bool(image), columns.has_text_column(row, settings), sum(map(bool, row))

    best = max(readings, key=merit)
    has_image, has_text, width = merit(best)
    if has_image or (has_text and width > 1):
        return best
    # With no header, the first row is where the data starts.
    for dialect in sorted(readings, key=lambda d: (d.title_lines, -SEPARATORS.index(d.separator))):
        row = readings[dialect]
        if len(row) > 1 and any(is_data(c) and not {*c} & {*SEPARATORS} for c in map(bare, row)):
            is_below_header = width > 1 and best.title_lines < dialect.title_lines
            if is_below_header and best.separator == dialect.separator and width == len(row):
                return best
            return dialect._replace(has_header=False)
    is_list_of_names = all(map(names_picture, filter(str.strip, lines)))
    return Dialect(0, "\t", has_header=False) if is_list_of_names else best


def is_data(cell: str) -> bool:
    return is_image(cell) or is_web_address(cell)


def bare(cell: str) -> str:
    """Remove the separators that are part of a URL."""
    return cell.replace(",", "").replace(";", "") if cell.startswith(("http", "data:")) else cell
