"""JSON Lines, and the shapes in which one JSON document holds a table."""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from capfilt.display import plain
from capfilt.errors import UsageError, describe
from capfilt.readers import fields
from capfilt.readers.tables import columns
from capfilt.readers.tables.columns import Row
from capfilt.readers.values import chats
from capfilt.readers.values.image_cells import is_image
from capfilt.readers.values.sample_limits import DEEPEST_JSON, JSON_TOO_DEEP, is_too_deep
from capfilt.settings.reading import InputSettings

NOT_BLANK = re.compile(r"[^\s\ufeff]")


def read(where: object, text: str, settings: InputSettings) -> list[Row]:
    values = list(documents(where, text))
    if len(values) == 1:
        rows = rows_in(where, values[0], settings)
    else:
        rows = [row for value in values for row in rows_in_line(value, settings)]
    if rows and all(isinstance(row, str) and is_image(row) for row in rows):
        return [{"image": row} for row in rows]
    if rows and all(isinstance(row, list) for row in rows):
        return columns.with_names(where, rows, settings)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            shown = plain(json.dumps(row), fields.NAME_WIDTH)
            raise UsageError(f"row {number} of {where} is {shown}, and not a JSON object")
    return rows


def documents(where: object, text: str) -> Iterator[Any]:
    """Yield one JSON document, or several as in JSON Lines. The suffix often names the wrong
    one."""
    decoder, end = json.JSONDecoder(), 0
    while start := NOT_BLANK.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
            brackets = sum(text.count(bracket, start.start(), end) for bracket in "[{")
            if brackets > DEEPEST_JSON and is_too_deep(value):
                raise RecursionError
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, start.start()) + 1
            if isinstance(error, RecursionError):
                raise UsageError(f"line {line} of {where} has {JSON_TOO_DEEP}") from None
            raise UsageError(
                f"what starts on line {line} of {where} is not JSON ({describe(error)}); correct it"
            ) from None
        yield value


def rows_in_line(value: Any, settings: InputSettings) -> list[Any]:
    if isinstance(value, dict) and len(value) == 1 and is_image(*value):
        return keyed_rows(value, settings)
    return value if is_list_of_rows(value, settings) else [value]


def rows_in(where: object, document: Any, settings: InputSettings) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    match document:
        case {"images": [{"sentences": _} | {"id": _}, *_]}:
            return list(annotated_images(where, document))
        case {"columns": list(names), "data": list(data)} if all(type(r) is list for r in data):
            rows = [dict(zip(map(str, names), row, strict=False)) for row in data]
            index = document.get("index")
            return with_keys(index, rows, settings) if isinstance(index, list) else rows
    if any(map(is_image, document)):
        return keyed_rows(document, settings)
    if is_by_column(document, settings):
        return transposed(document, settings)
    if is_row(document, settings):
        return [document]
    if tables := {k: v for k, v in document.items() if is_list_of_rows(v, settings)}:
        if len(tables) == 1:
            return next(iter(tables.values()))
        return [{"split": name} | row for name, rows in tables.items() for row in rows]
    if len(document) == 1 and isinstance(inner := next(iter(document.values())), list):
        if inner and isinstance(inner[0], dict):
            return inner
    elif columns.has_text_column(document, settings):
        return [document]
    if not all(isinstance(value, str | list | dict | None) for value in document.values()):
        raise UsageError(
            f"{where} is not an array of rows, an object keyed by image, COCO captions or "
            f"Karpathy splits: it has {fields.listed(document)}"
        )
    return keyed_rows(document, settings)


def is_row(value: Any, settings: InputSettings) -> bool:
    if not isinstance(value, dict):
        return False
    if fields.chat_field(value):
        return True
    if not (column := columns.image_column(value, settings)):
        return fields.look_up(value, settings.image_field) is not fields.MISSING
    return columns.has_text_column(value, settings) or not is_list_of_rows(value[column], settings)


def is_list_of_rows(value: Any, settings: InputSettings) -> bool:
    if not (isinstance(value, list) and value and all(isinstance(row, dict) for row in value)):
        return False
    return is_row(
        columns.example_of(value[: columns.ROWS_LOOKED_AT]), settings
    ) and not chats.is_chat(value)


def is_by_column(document: Row, settings: InputSettings) -> bool:
    """Whether a table is saved by column, as pandas does by default, or as a list for each
    column."""
    values = list(document.values())
    known = columns.has_text_column(document, settings)
    if not (known or fields.match(document, columns.image_columns(settings))):
        return False
    if all(isinstance(column, dict) for column in values):
        return all(column.keys() == values[0].keys() for column in values)
    is_even = all(isinstance(column, list) and len(column) == len(values[0]) for column in values)
    return is_even and not any(isinstance(cell, dict) for column in values for cell in column)


def transposed(document: Row, settings: InputSettings) -> list[Row]:
    first = next(iter(document.values()))
    keys = list(first) if isinstance(first, dict) else range(len(first))
    rows = [{name: column[key] for name, column in document.items()} for key in keys]
    return with_keys(list(first), rows, settings) if isinstance(first, dict) else rows


def keyed_rows(document: Row, settings: InputSettings) -> list[Row]:
    """Make rows of an object that maps each image to a caption, a list of them or, as in kohya's
    metadata, an object."""
    keys, rows = [], []
    for key, value in document.items():
        is_objects = isinstance(value, list) and value and all(type(v) is dict for v in value)
        for row in value if is_objects and not chats.is_chat(value) else [value]:
            row = row if isinstance(row, dict) else {"caption": row}
            if "tags" in row and not columns.has_text_column(row, settings):
                row["caption"] = row["tags"]  # As kohya's trainers do.
            keys.append(key)
            rows.append(row)
    return with_keys(keys, rows, settings)


def with_keys(keys: list[Any], rows: list[Row], settings: InputSettings) -> list[Row]:
    """Use the keys as the rows' images. Keys that are file names yield only to `--image-field`, and
    other keys to any image in the rows."""
    example = columns.example_of(rows[: columns.ROWS_LOOKED_AT])
    if any(map(is_image, keys[:1])):
        rows_name_images = bool(fields.match(example, [settings.image_field]))
    else:
        rows_name_images = is_row(example, settings) or any(map(is_image, example.values()))
    if rows_name_images:
        return rows
    return [row | {"file_name": key} for key, row in zip(keys, rows, strict=False)]


def annotated_images(where: object, document: Row) -> Iterator[Row]:
    """COCO's annotations, or Karpathy's splits."""
    try:
        notes: dict[Any, list[Row]] = {}
        for annotation in document.get("annotations", []):
            notes.setdefault(annotation["image_id"], []).append(annotation)
        for image in document["images"]:
            if "sentences" in image:
                path = posixpath.join(image.pop("filepath", ""), image.pop("filename"))
                texts = [sentence["raw"] for sentence in image.pop("sentences")]
                yield image | {"file_name": path, "captions": texts}
            elif all("caption" in note for note in notes.get(image["id"], [])):
                yield {"captions": [note["caption"] for note in notes.get(image["id"], [])]} | image
            else:
                yield {"annotations": notes[image["id"]]} | image
    except (AttributeError, KeyError, TypeError) as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else describe(error)
        raise UsageError(f"{where} is not COCO captions or Karpathy splits: {cause}") from None
