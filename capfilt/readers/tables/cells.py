"""A CSV's cells are all text. A whole column shows which of them stand for lists or numbers."""

import logging
import re

from capfilt.display import plain
from capfilt.readers import fields
from capfilt.readers.tables import columns
from capfilt.readers.tables.columns import Row
from capfilt.readers.values.decimals import AMBIGUOUS, as_number, decimal_marks, with_point
from capfilt.readers.values.structures import literal
from capfilt.readers.values.texts import EMPTY
from capfilt.settings.reading import InputSettings

LITERAL_START = re.compile(r"""\[\s*[\]'"{]|\{['"](bytes|path)['"]""")

log = logging.getLogger("capfilt")


def interpret(where: object, rows: list[Row], settings: InputSettings) -> None:
    """Change the cells that would be misread as they are. The others stay text."""
    read = [*columns.image_columns(settings), *columns.text_columns(settings)]
    numbers = {}
    for name in list(rows[0]) if rows else []:
        filled = [row for row in rows if row.get(name, "").strip() not in EMPTY]
        if fields.match([name], [*read, *fields.FALLBACK_COLUMNS]):
            read_literals(filled, name)
        elif is_numeric([row[name] for row in filled[: columns.ROWS_LOOKED_AT]]):
            numbers[name] = filled
    marks = {name: marks_shown(number_rows, name) for name, number_rows in numbers.items()}
    for name, number_rows in numbers.items():
        doubtful = [row for row in number_rows if AMBIGUOUS.fullmatch(row[name].strip())]
        if len(marks[name]) == 1:
            settle(doubtful, name, *marks[name])
        else:
            has_commas = any("," in shown for shown in marks.values())
            warn_of_doubt(where, name, [row[name].strip() for row in doubtful], has_commas)


def read_literals(rows: list[Row], name: str) -> None:
    """pandas and `datasets` print a list or an object into its cell."""
    if all(LITERAL_START.match(row[name]) for row in rows):
        for row in rows:
            row[name] = literal(row[name])


def is_numeric(cells: list[str]) -> bool:
    return 2 * sum(bool(decimal_marks(cell.strip())) for cell in cells) > len(cells)


def marks_shown(rows: list[Row], name: str) -> set[str]:
    """The decimal marks of those numbers that can be read in only one way."""
    cells = {row[name].strip() for row in rows if not row[name].isdigit()}
    return {mark for cell in cells if len(marks := decimal_marks(cell)) == 1 for mark in marks}


def settle(rows: list[Row], name: str, mark: str) -> None:
    for row in rows:
        if as_number(row[name]) != float(settled := with_point(row[name], mark)):
            row[name] = settled


def warn_of_doubt(where: object, name: str, cells: list[str], has_commas: bool) -> None:
    """1.234 is in doubt only in a table that has decimal commas."""
    if cell := next((cell for cell in cells if has_commas or "," in cell), None):
        log.warning(
            "%s in the column %s of %s may be %s or %s, and rules take it for %s; "
            "save the numbers with decimal points and no thousands separators",
            *(cell, plain(name, fields.NAME_WIDTH), where),
            *(with_point(cell, ","), with_point(cell, "."), as_number(cell) or "no number"),
        )
