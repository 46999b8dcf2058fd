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
from capfilt.readers.values.embedded import EMBEDDED, captions_in
from capfilt.readers.values.structures import is_data, parsed_file, spelled_in
from capfilt.readers.values.texts import as_text, as_texts, decode_text
from capfilt.readers.values.texts import printable as printable
from capfilt.records import Sample
from capfilt.settings.group import AUTO
from capfilt.settings.reading import ReadSettings

PLAIN_TEXT = ("txt", "caption")
SIDECARS = (*PLAIN_TEXT, "json")
TEXT_FIELDS = (
    *("txt", "caption", "text", "captions", "sentences"),
    *("alt", "alt_text", "alt text", "prompt", "description"),
)
# In a table, these are the text if no other column could be.
FALLBACK_COLUMNS = (
    *("title", "comment", "texts", "sentence", "raw"),
    *("image_caption", "caption_text", "caption_str"),
)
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
    stands_for: float = 1
    """How many records it stands for, if only some are read."""


def to_sample(
    record: Record, position: int, settings: ReadSettings, passed_over: Collection[str] = ()
) -> Sample:
    """`passed_over` are fields with a usual name that were found to hold no descriptions."""
    extras, metadata = dict(record.files), dict(record.columns)
    names = (*record.files, *record.columns)
    image: bytes | None = None
    texts: tuple[str, ...] = ()
    wanted = settings.named_text_fields
    problem = record.problem or (None if record.image in names else "no image")
    try:
        if record.image in names:
            image = take_image(record.image, extras, metadata, settings)
        sample_limits.check_json(sample_limits.as_json(metadata))
        names += take_json(extras, metadata, settings)
        if settings.text_field == AUTO:
            wanted = usual_field(record, extras, metadata, names, passed_over)
        values = take_values(wanted, extras, metadata, image, settings)
        if "json" in extras and len(values) < max(len(wanted), settings.text_field == AUTO):
            as_text(extras["json"], settings.encoding)  # If this raises, its reason says more.
            raise UnusableSample("unreadable JSON")
        wanted, found = tuple(values), as_texts(values.values(), settings)
        if settings.text_field == AUTO:
            found = tuple(text for text in found if not is_data(text))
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
    key, progress = printable(record.key), record.progress
    return Sample(position, key, image, texts, metadata, extras, names, problem, progress, wanted)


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


def usual_field(
    record: Record,
    files: Iterable[str],
    metadata: dict[str, Any],
    names: Collection[str],
    passed_over: Collection[str],
) -> tuple[str, ...]:
    """Return the first of the usual text fields that the record has, or nothing."""

    def in_full(key: str) -> str:
        return f"json.{key}" if f"json.{key}" in names else key

    if passed_over:
        files = [name for name in files if folded(name) not in passed_over]
        metadata = {k: v for k, v in metadata.items() if folded(in_full(k)) not in passed_over}
    if name := match(files, TEXT_FIELDS):
        return (name,)
    key = match(metadata, TEXT_FIELDS) or chat_field(metadata)
    key = key or match(metadata.keys() & record.columns.keys(), FALLBACK_COLUMNS)
    return (in_full(key),) if key else ()


def take_values(
    names: Iterable[str],
    files: dict[str, bytes],
    metadata: dict[str, Any],
    image: bytes | None,
    settings: ReadSettings,
) -> dict[str, Any]:
    """Return the values of those fields that there are. A file that is used leaves `files`."""
    values, used = {}, set()
    for name in names:
        value = MISSING
        if file := file_behind(name, files):
            used.add(file)
            held = parsed_file(file, as_text(files[file], settings.encoding))
            value = held if file == name else look_up({file: held}, name)
        if value is MISSING:
            value = look_up(metadata, name)
        if value is MISSING and folded(name).partition(".")[0] == EMBEDDED:
            captions = captions_in(image or b"")
            first = next(iter(captions.values()), MISSING)
            value = look_up({EMBEDDED: captions if "." in name else first}, name)
        if value is not MISSING:
            values[name] = value
    for file in used:
        del files[file]
    return values


def file_behind(name: str, files: Collection[str]) -> str | None:
    """The file that a field's name stands for, or leads into. `json` is among the metadata."""
    if name != "json" and name in files:
        return name
    starts = (f for f in files if f != "json" and f"{folded(name)}.".startswith(f"{folded(f)}."))
    return max(starts, key=len, default=None)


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


def has_field(sample: Sample, name: str) -> bool:
    return bool(match(sample.fields, [name])) or look_up(sample.metadata, name) is not MISSING


def folded(name: str) -> str:
    return name.strip().lower()


def match(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    """The first of `wanted` among `names`, as it is spelled there."""
    spellings = {name.strip().lower(): name for name in names}
    for name in wanted if spellings else ():
        if (spelled := spellings.get(name.lower())) is not None:
            return spelled
    return None


def look_up(value: Any, path: str) -> Any:
    """The value at a dotted path. In a list, a number picks an item and a name looks into each."""
    first, dot, rest = path.partition(".")
    value = spelled_in(value)
    if isinstance(value, list):
        if LIST_INDEX.fullmatch(first):
            if not -len(value) <= int(first) < len(value):
                return MISSING
            return look_up(value[int(first)], rest) if dot else value[int(first)]
        found = [inner for item in value if (inner := look_up(item, path)) is not MISSING]
        return found or MISSING
    if not isinstance(value, dict):
        return MISSING
    if path in value:
        return value[path]
    named = {str(key): inner for key, inner in value.items()}
    if name := match(named, [path]):
        return named[name]
    # A name may have dots of its own, so each dot is tried, from the last.
    for end in reversed([at for at, character in enumerate(path) if character == "."]):
        if name := match(named, [path[:end]]):
            return look_up(named[name], path[end + 1 :])
    return look_up(value, rest) if dot and first == "json" else MISSING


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
