"""A user's own reader: a function that yields a dict for each sample.

It is called once, as the run is planned, and what it yields is listed like a manifest's rows. So
workers and later commands need neither the function nor its order. A picture that is not a file
already is saved under its checksum.
"""

import inspect
import json
import os
import runpy
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from PIL import Image

from capfilt.display import plain
from capfilt.errors import UsageError, describe
from capfilt.io import images
from capfilt.io.storage import Location
from capfilt.readers import fields, manifest
from capfilt.readers.paths import READER, Reader
from capfilt.readers.values.image_cells import is_web_address
from capfilt.records import Entry, ListedFile
from capfilt.settings.reading import InputSettings

IMAGE, KEY = "image", "key"


def load(reference: str) -> Reader:
    """Load the function that `file.py:function` names."""
    parts = READER.fullmatch(Location.of(reference).url)
    assert parts
    if (folder := os.path.dirname(parts["file"])) not in sys.path:
        sys.path.append(folder)  # For the modules that lie beside it.
    try:
        function = runpy.run_path(parts["file"]).get(parts["function"])
    except Exception as error:
        raise UsageError(f"can't load {parts['file']} ({describe(error)})") from error
    if not callable(function):
        raise UsageError(f"{parts['file']} has no function {parts['function']}")
    return function


def address(reader: Reader) -> Location:
    """Return `file.py:function`, by which a run knows the reader's samples again."""
    function: Any = reader
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    file = code.co_filename if code and os.path.isfile(code.co_filename) else "/reader"
    return Location.of(f"{file}:{getattr(function, '__name__', type(function).__name__)}")


def first_samples(reader: Reader, most: int) -> Reader:
    def shortened() -> Iterator[Mapping[str, Any]]:
        return islice(reader(), most)

    shortened.__wrapped__ = reader  # type: ignore[attr-defined]
    return shortened


def entries(reader: Reader, copies: Location, settings: InputSettings) -> list[Entry]:
    """Samples with one key and one picture become one, as a manifest's rows do."""
    source, store = address(reader), Store(copies, settings)
    samples: dict[str, tuple[dict[str, ListedFile], list[manifest.Row]]] = {}
    for number, sample in enumerate(checked_samples(reader, source.name), 1):
        image = sample[IMAGE]
        files = {
            name: file
            for name, value in sample.items()
            if (name == IMAGE or is_file(value)) and (file := store.file_of(value))
        }
        row = {k: v for k, v in sample.items() if k not in (IMAGE, KEY) and not is_file(v)}
        unnamed = Location(files[IMAGE][0]).name if IMAGE in files else f"sample {number}"
        path = isinstance(image, str | os.PathLike) and os.fspath(image)
        key = str(sample.get(KEY, path or unnamed))
        if samples.setdefault(key, (files, []))[0].get(IMAGE) != files.get(IMAGE):
            raise UsageError(f"{source.name} gives two pictures the key {plain(key, 80)}")
        samples[key][1].append(as_json(row, f"sample {number} of {source.name}"))
    if not any(IMAGE in files for files, _ in samples.values()):
        example = f", such as {plain(next(iter(samples)), 120)}" if samples else ""
        raise UsageError(f"{source.name} yields no picture that exists{example}")
    return [
        Entry(key, files, manifest.merged(source, rows, settings), IMAGE)
        for key, (files, rows) in samples.items()
    ]


def checked_samples(reader: Reader, name: str) -> Iterator[Mapping[str, Any]]:
    count = 0
    try:
        for count, sample in enumerate(reader(), 1):
            if not (isinstance(sample, Mapping) and IMAGE in sample):
                raise UsageError(
                    f"sample {count} of {name} is no dict with an `image`; "
                    'yield such as {"image": path, "text": "a dog"}'
                )
            if not (is_file(image := sample[IMAGE]) or isinstance(image, str | os.PathLike | None)):
                raise UsageError(
                    f"the image of sample {count} of {name} is a {type(image).__name__}; "
                    "give a path, a file's bytes or a Pillow image"
                )
            if is_web_address(image):
                raise fields.urls_not_images(name)
            yield sample
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{name} failed after {count} samples: {describe(error)}") from error


def is_file(value: Any) -> bool:
    return isinstance(value, bytes | bytearray | memoryview | Image.Image)


def as_json(row: Mapping[str, Any], where: str) -> manifest.Row:
    """NumPy's values become plain ones, and anything else its text."""

    def converted(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    try:
        return json.loads(json.dumps(row, default=converted))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{where} can't be stored as JSON ({describe(error)})") from error


class Store:
    def __init__(self, folder: Location, settings: InputSettings) -> None:
        self.folder, self.settings = folder, settings

    def file_of(self, value: Any) -> ListedFile | None:
        if not is_file(value):
            info = value and Location.of(os.path.join(self.settings.image_root, value)).info()
            return info.listed() if info and not (info.is_folder or info.is_special) else None
        is_pillow = isinstance(value, Image.Image)
        data = images.encoded(images.as_viewed(value), "PNG") if is_pillow else bytes(value)
        checksum = images.checksum(data)
        copy = self.folder / checksum[:2] / checksum
        is_wanted = len(data) <= self.settings.max_member_bytes  # A larger file is never read.
        if is_wanted and not ((info := copy.info()) and info.size == len(data)):
            copy.write_bytes(data)
        return copy.url, len(data), checksum
