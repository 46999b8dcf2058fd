"""Tells which of a table's columns is the image, and names those of a table with no header."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from capfilt.errors import UsageError
from capfilt.readers import fields
from capfilt.readers.values.chats import CHAT_FIELDS
from capfilt.readers.values.image_cells import is_image, is_web_address
from capfilt.readers.values.texts import is_prose
from capfilt.settings.group import AUTO
from capfilt.settings.reading import InputSettings

Row = dict[str, Any]

ROWS_LOOKED_AT = 100
IMAGE_COLUMNS = (
    *("file_name", "image", "image_path", "filename", "file name", "filepath", "file_path"),
    *("path", "file", "img", "image_file", "images", "image_name", "img_path", "img_name"),
)


def image_columns(settings: InputSettings) -> Sequence[str]:
    return IMAGE_COLUMNS if settings.image_field == AUTO else [settings.image_field]


def text_columns(settings: InputSettings) -> Iterable[str]:
    names = fields.text_fields(settings)
    outermost = (name.removeprefix("json.").partition(".")[0] for name in names)
    return [*names, *outermost, *(CHAT_FIELDS if settings.text_field == AUTO else ())]


def has_text_column(names: Iterable[str], settings: InputSettings) -> bool:
    return bool(fields.match(names, [*text_columns(settings), *fields.FALLBACK_COLUMNS]))


def image_column(row: Mapping[str, Any], settings: InputSettings) -> str | None:
    """Find the image column by its name or, if the text column is known, by its contents."""
    if name := fields.match(row, image_columns(settings)):
        return name
    if settings.image_field != AUTO or not has_text_column(row, settings):
        return None
    others = [name for name in row if not has_text_column([name], settings)]
    pictures = [name for name in others if is_image(row[name])]
    if pictures or any(map(is_web_address, row.values())):
        return pictures[0] if len(pictures) == 1 else None
    return fields.match(row, ["image_id"])


def example_of(rows: Iterable[Row]) -> Row:
    """Every column, with its first value that is not empty."""
    example: Row = {}
    for row in rows:
        example |= {name: value for name, value in row.items() if not example.get(name)}
    return example


def with_names(where: object, rows: list[list[Any]], settings: InputSettings) -> list[Row]:
    """Columns with no header are `column_1` and so on, unless their cells tell what they are."""
    example = example_of(
        {f"column_{n}": c for n, c in enumerate(row, 1)} for row in rows[:ROWS_LOOKED_AT]
    )
    names = {name: name for name in example}
    image = next((name for name, cell in example.items() if is_image(cell)), None)
    if not image and any(map(is_web_address, example.values())):
        raise fields.urls_not_images(where)
    if settings.image_field == AUTO and image:
        names[image] = "image"
    others = [name for name, cell in example.items() if name != image and not is_web_address(cell)]
    prose = [name for name in others if is_prose(example[name])]
    if len(prose) == 1 and not fields.match(prose, settings.named_text_fields):
        names[prose[0]] = "caption"
    if any(len(row) > len(names) for row in rows):
        raise UsageError(f"{where} has no header, and its later rows are longer than the first")
    return [dict(zip(names.values(), row, strict=False)) for row in rows]
