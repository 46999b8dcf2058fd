"""Finds the image, the texts and the metadata among a record's fields, whatever its layout."""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from capfilt.errors import UnusableSample, UsageError
from capfilt.records import Sample
from capfilt.settings.group import AUTO
from capfilt.settings.reading import NO_FIELD, ReadSettings

SIDECARS = ("txt", "caption", "json")
TEXT_FIELDS = (
    *("txt", "caption", "text", "captions", "sentences"),
    *("alt", "alt_text", "alt text", "prompt", "description"),
)
# Columns of strings that are known not to be captions.
LABEL_FIELDS = {
    *("key", "__key__", "id", "uid", "image_id", "url", "__url__", "image_url", "license"),
    *("path", "file_name", "filename", "source", "split", "label", "cls", "json"),
    *("status", "error_message", "exif", "md5", "sha256", "sha512"),
}
EMPTY = ("", "nan", "NaN")  # A missing value, as a float or as pandas spells it.
TOO_LARGE = "file over --max-member-bytes"
DEEPEST_NUMBER = 3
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
    image = extras.pop(record.image, None) if record.image else None
    if "json" in extras:
        with suppress(ValueError, RecursionError):
            # --encoding is about the texts. Beside a text file, JSON is what its standard says.
            encoding = "utf-8" if match(extras, text_fields(settings)) else settings.encoding
            parsed = json.loads(decode_text(extras["json"], encoding))
            del extras["json"]
            metadata |= parsed if isinstance(parsed, dict) else {"json": parsed}
            names += tuple(f"json.{name}" for name in parsed) if isinstance(parsed, dict) else ()
    texts: tuple[str, ...] = ()
    problem = record.problem or (None if image is not None else "no image")
    try:
        texts = take_texts(extras, metadata, settings)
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


def text_fields(settings: ReadSettings) -> tuple[str, ...]:
    return {AUTO: TEXT_FIELDS, NO_FIELD: ()}.get(settings.text_field, (settings.text_field,))


def take_texts(
    files: dict[str, bytes], metadata: dict[str, Any], settings: ReadSettings
) -> tuple[str, ...]:
    """The texts of the first text field present. If that is a file, it is taken from `files`."""
    names = text_fields(settings)
    if name := match(files, names):
        return as_texts(files.pop(name), settings)
    for name in names:
        if (value := look_up(metadata, name)) is not MISSING:
            return as_texts(value, settings)
    if "json" in files and names:
        as_text(files["json"], settings.encoding)  # Its reason, if it has one, is the better.
        raise UnusableSample("unreadable JSON")
    return ()


def texts_in(sample: Sample, name: str, settings: ReadSettings) -> tuple[str, ...]:
    """The texts of some other field than the sample's own."""
    value = look_up(sample.extras | sample.metadata, name)
    return () if value is MISSING else as_texts(value, settings)


def numeric_fields(sample: Sample, text: int = 0) -> dict[str, float]:
    """By dotted path, in lower case. Of a list with an item for each text, the given text's."""

    def within(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, float]]:
        if isinstance(value, list) and text < len(value) == len(sample.texts):
            value = value[text]
        if isinstance(value, dict) and len(path) < DEEPEST_NUMBER:
            for key, inner in value.items():
                yield from within(inner, (*path, str(key).strip().lower()))
        with suppress(TypeError, ValueError, OverflowError):
            if math.isfinite(number := float(value)):  # A CSV file's numbers come as text.
                yield printable(".".join(path)), number

    return dict(within(sample.metadata, ()))


def looks_like_caption_lines(sample: Sample) -> bool:
    """Whether `--split-lines` would make several captions of one of its texts."""
    return any("\n" in text.strip() for text in sample.texts)


def has_field(sample: Sample, name: str) -> bool:
    return bool(match(sample.fields, [name])) or look_up(sample.metadata, name) is not MISSING


def match(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    """The first of `wanted` among `names`, as it is spelled there."""
    spellings = {name.strip().lower(): name for name in names}
    return next((spellings[name.lower()] for name in wanted if name.lower() in spellings), None)


def look_up(value: Any, path: str) -> Any:
    """The value at a dotted path. A list of objects gives a list."""
    if isinstance(value, list):
        return [found for item in value if (found := look_up(item, path)) is not MISSING]
    if not isinstance(value, dict):
        return MISSING
    if name := match(value, [path]):
        return value[name]
    first, dot, rest = path.partition(".")
    if dot and (name := match(value, [first])):
        return look_up(value[name], rest)
    return look_up(value, rest) if dot and first == "json" else MISSING


def as_texts(value: Any, settings: ReadSettings) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    texts = tuple(
        t for item in items if (t := as_text(item, settings.encoding)).strip() not in EMPTY
    )
    if sum(map(len, texts)) > settings.max_text_length:
        raise UnusableSample("text over --max-text-length")
    return texts


def as_text(value: Any, encoding: str) -> str:
    if value is None:
        return ""
    if isinstance(value, dict | list):
        raise UnusableSample("--text-field holds an object, not text")
    if isinstance(value, bytes):
        try:
            return decode_text(value, encoding).rstrip("\n")
        except UnicodeError:
            raise UnusableSample(f"text is not {encoding}; set --encoding") from None
    if printable(text := str(value)) != text:
        raise UnusableSample("text has half a Unicode surrogate pair")
    return text


def decode_text(data: bytes, encoding: str) -> str:
    text = data.decode(encoding)
    if "\0" in text:
        raise UnicodeError("it has NUL characters, as UTF-16 does")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """File names need not be valid Unicode, but Parquet strings do."""
    return text.encode("utf-8", "backslashreplace").decode()


def check_text_column(
    where: object, columns: Collection[str], of_text: Iterable[str], settings: ReadSettings
) -> None:
    """Refuse a table that seems to have captions under a name that we don't know."""
    if settings.text_field != AUTO or match(columns, TEXT_FIELDS):
        return
    if any(name.strip().lower() not in LABEL_FIELDS for name in of_text):
        raise UsageError(
            f"can't tell which field of {where} is the text: it has {', '.join(columns)}; "
            f"set --text-field to one of them, or to {NO_FIELD}"
        )


def no_image_column(where: object, row: Mapping[str, Any], settings: ReadSettings) -> UsageError:
    if match(row, ["url", "image_url"]) or any(map(is_web_address, row.values())):
        return urls_not_images(where)
    wanted = "image field" if settings.image_field == AUTO else f"field {settings.image_field}"
    return UsageError(f"{where} has no {wanted}: it has {', '.join(row)}; set --image-field")


def is_web_address(value: Any) -> bool:
    return isinstance(value, str) and value.strip().startswith(("http://", "https://"))


def urls_not_images(where: object) -> UsageError:
    return UsageError(
        f"{where} lists URLs, and capfilt downloads no images; "
        "fetch them with img2dataset, and give capfilt its output folder"
    )
