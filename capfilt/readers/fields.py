"""Finds the image, the texts and the metadata among a record's fields, whatever its layout."""

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from capfilt.display import plain
from capfilt.errors import UnusableSample, UsageError
from capfilt.readers.values import image_cells, sample_limits
from capfilt.readers.values.chats import CHAT_FIELDS, is_chat
from capfilt.readers.values.decimals import as_number
from capfilt.readers.values.texts import as_text, as_texts, decode_text, lines_of
from capfilt.readers.values.texts import printable as printable
from capfilt.records import Sample
from capfilt.settings.group import AUTO
from capfilt.settings.reading import NO_FIELD, ReadSettings

SIDECARS = ("txt", "caption", "json")
TEXT_FIELDS = (
    *("txt", "caption", "text", "captions", "sentences"),
    *("alt", "alt_text", "alt text", "prompt", "description"),
)
# These are the text only in a table with no other column that could be.
FALLBACK_COLUMNS = (
    *("title", "comment", "texts", "sentence", "raw"),
    *("image_caption", "caption_text", "caption_str"),
)
# Columns of strings that are known not to be captions.
LABEL_FIELDS = {
    *("key", "__key__", "id", "uid", "image_id", "url", "__url__", "image_url", "license"),
    *("path", "file_name", "filename", "source", "split", "label", "cls", "json"),
    *("status", "error_message", "exif", "md5", "sha256", "sha512"),
}
TOO_LARGE = "file over --max-member-bytes"
DEEPEST_NUMBER = 3
LIST_INDEX = re.compile(r"-?[0-9]{1,9}")
NAMES_SHOWN, NAME_WIDTH = 30, 40
MISSING: Any = object()


@dataclass
class Record:
    """A sample as its layout holds it."""

    key: str
    progress: float
    image: str | None = None
    """The name of the file that is the image."""
    files: dict[str, bytes] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None


def to_sample(record: Record, position: int, settings: ReadSettings) -> Sample:
    extras, metadata = dict(record.files), dict(record.columns)
    names = (*record.files, *record.columns)
    image: bytes | None = None
    texts: tuple[str, ...] = ()
    problem = record.problem or (None if record.image in names else "no image")
    try:
        if record.image in names:
            image = take_image(record.image, extras, metadata, settings)
        sample_limits.check_json(sample_limits.as_json(metadata))
        names += take_json(extras, metadata, settings)
        found = as_texts(take_text_values(record, extras, metadata, settings), settings)
        sample_limits.check_repetition(len(found), [image, *extras.values()], metadata)
        texts = found
    except UnusableSample as unusable:
        problem = problem or unusable.reason
    # An unused sidecar would collide with the output's own, so it travels with the metadata.
    for name in SIDECARS:
        if name in extras:
            metadata.setdefault(
                name, extras.pop(name).decode(settings.encoding, "backslashreplace")
            )
    key = printable(record.key)
    return Sample(position, key, image, texts, metadata, extras, names, problem, record.progress)


def take_image(
    name: str, files: dict[str, bytes], metadata: dict[str, Any], settings: ReadSettings
) -> bytes:
    """Take the image out of its file, or out of the cell that holds it as text."""
    if name in files:
        return files.pop(name)
    if len(image := image_cells.held_image(metadata.pop(name))) > settings.max_member_bytes:
        raise UnusableSample(TOO_LARGE)
    return image


def take_json(
    files: dict[str, bytes], metadata: dict[str, Any], settings: ReadSettings
) -> tuple[str, ...]:
    """Move a JSON sidecar into the metadata, if it can be read, and name its fields."""
    if "json" not in files:
        return ()
    sample_limits.check_json(files["json"])
    # --encoding is for the texts. If those are in another file, the JSON is standard UTF-8.
    encoding = "utf-8" if match(files, text_fields(settings)) else settings.encoding
    try:
        parsed = json.loads(decode_text(files["json"], encoding))
    except ValueError:
        return ()
    except RecursionError:
        raise UnusableSample(sample_limits.JSON_TOO_DEEP) from None
    if sample_limits.is_too_deep(parsed):
        raise UnusableSample(sample_limits.JSON_TOO_DEEP)
    del files["json"]
    metadata |= parsed if isinstance(parsed, dict) else {"json": parsed}
    return tuple(f"json.{name}" for name in parsed) if isinstance(parsed, dict) else ()


def text_fields(settings: ReadSettings) -> tuple[str, ...]:
    return TEXT_FIELDS if settings.text_field == AUTO else settings.named_text_fields


def take_text_values(
    record: Record, files: dict[str, bytes], metadata: dict[str, Any], settings: ReadSettings
) -> list[Any]:
    """Return the values of the named text fields, or else of the likeliest one. A file that is used
    is removed from `files`."""

    def take(name: str) -> Any:
        return (
            files.pop(file_name) if (file_name := match(files, [name])) else look_up(metadata, name)
        )

    if settings.text_field == AUTO:
        name = match(files, TEXT_FIELDS) or match(metadata, TEXT_FIELDS) or chat_field(metadata)
        name = name or match(record.columns, FALLBACK_COLUMNS)
        values = [take(name) if name else MISSING]
    else:
        values = list(map(take, settings.named_text_fields))
    if "json" in files and MISSING in values:
        as_text(files["json"], settings.encoding)  # If this raises, its reason is the more useful.
        raise UnusableSample("unreadable JSON")
    return [value for value in values if value is not MISSING]


def chat_field(row: Mapping[str, Any]) -> str | None:
    return match([name for name, value in row.items() if is_chat(value)], CHAT_FIELDS)


def texts_in(sample: Sample, name: str, settings: ReadSettings) -> tuple[str, ...]:
    """Return the texts in a field other than the sample's text field."""
    value = look_up(sample.extras | sample.metadata, name)
    texts = () if value is MISSING else as_texts([value], settings)
    sample_limits.check_repetition(
        len(texts), [sample.image, *sample.extras.values()], sample.metadata
    )
    return texts


def numeric_fields(sample: Sample, text: int = 0) -> dict[str, float]:
    """Return the metadata's numbers by lower-case dotted path. If a list has an item for each text,
    the item at index `text` is used."""

    def within(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, float]]:
        if isinstance(value, list) and text < len(value) == len(sample.texts):
            value = value[text]
        if isinstance(value, dict) and len(path) < DEEPEST_NUMBER:
            for key, inner in value.items():
                yield from within(inner, (*path, str(key).strip().lower()))
        if (number := as_number(value)) is not None and math.isfinite(number):
            yield printable(".".join(path)), number

    return dict(within(sample.metadata, ()))


def looks_like_caption_lines(sample: Sample) -> bool:
    """Whether `--split-lines` would make several captions of one of its texts."""
    return any(len(lines_of(text)) > 1 for text in sample.texts)


def has_field(sample: Sample, name: str) -> bool:
    return bool(match(sample.fields, [name])) or look_up(sample.metadata, name) is not MISSING


def match(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    """The first of `wanted` among `names`, as it is spelled there."""
    spellings = {name.strip().lower(): name for name in names}
    return next((spellings[name.lower()] for name in wanted if name.lower() in spellings), None)


def look_up(value: Any, path: str) -> Any:
    """The value at a dotted path. In a list, a number picks an item and a name looks into each."""
    first, dot, rest = path.partition(".")
    if isinstance(value, list):
        if LIST_INDEX.fullmatch(first):
            if not -len(value) <= int(first) < len(value):
                return MISSING
            return look_up(value[int(first)], rest) if dot else value[int(first)]
        found = [inner for item in value if (inner := look_up(item, path)) is not MISSING]
        return found or MISSING
    if not isinstance(value, dict):
        return MISSING
    if name := match(value, [path]):
        return value[name]
    if dot and (name := match(value, [first])):
        return look_up(value[name], rest)
    return look_up(value, rest) if dot and first == "json" else MISSING


def check_text_column(
    where: object, columns: Collection[str], of_text: Iterable[str], settings: ReadSettings
) -> None:
    """Refuse a table that seems to have captions under a name that we don't know."""
    if settings.text_field != AUTO or match(columns, TEXT_FIELDS):
        return
    candidates = [name for name in of_text if name.strip().lower() not in LABEL_FIELDS]
    if not candidates or match({*columns} - {*candidates}, CHAT_FIELDS):
        return
    is_table = not match(columns, ["json"])  # Else the names are those of a sidecar's keys.
    if not (is_table and len(candidates) == 1 and match(candidates, FALLBACK_COLUMNS)):
        raise UsageError(
            f"can't tell which field of {where} is the text: it has {listed(columns)}; "
            f"set --text-field to one or more of them, or to {NO_FIELD}"
        )


def no_image_column(where: object, row: Mapping[str, Any], settings: ReadSettings) -> UsageError:
    if match(row, ["url", "image_url"]) or any(map(image_cells.is_web_address, row.values())):
        return urls_not_images(where)
    wanted = "image field" if settings.image_field == AUTO else f"field {settings.image_field}"
    return UsageError(f"{where} has no {wanted}: it has {listed(row)}; set --image-field")


def urls_not_images(where: object) -> UsageError:
    return UsageError(
        f"{where} lists URLs, and capfilt downloads no images; "
        "fetch them with img2dataset, and give capfilt its output folder"
    )


def listed(names: Collection[str]) -> str:
    """Join names for a message. They are shortened, since any cell may have been taken for a
    name."""
    shown = [plain(name, NAME_WIDTH) for name in islice(names, NAMES_SHOWN)]
    return ", ".join(shown) + (", ..." if len(names) > NAMES_SHOWN else "")
