"""Reads a run's documented files as plain values that are the same on every machine."""

import hashlib
import io
import json
import re
import tarfile

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from tests.recorded.inputs import CHECKSUMS

PICTURE_NAMES = {checksum: name for name, checksum in CHECKSUMS.items()}
PICTURE_SUFFIXES = ("jpg", "jpeg", "png", "webp", "gif")
# A time, a version, and the checksum of a file that torch wrote.
VARYING_FIELDS = ("seconds", "format_version", "digest")


def picture(data):
    """Encoders differ between machines, so only a copy is known by its checksum."""
    if name := PICTURE_NAMES.get(hashlib.blake2b(data, digest_size=16).hexdigest()):
        return f"the bytes of <{name}>"
    image = Image.open(io.BytesIO(data))
    image.load()
    return f"a new {image.format}, {image.mode}, {image.width} x {image.height}"


def table(data):
    found = pq.read_table(io.BytesIO(data))
    rows = found.to_pylist()
    for row in rows:
        if image := row.get("image"):
            image["bytes"] = picture(image["bytes"])
    return {
        "columns": [f"{field.name}: {field.type}" for field in found.schema],
        "metadata": {
            key.decode(): json.loads(value)
            for key, value in (found.schema.metadata or {}).items()
            if key == b"huggingface"
        },
        # Nulls would fill most of a line, and the columns say which fields there are.
        "rows": [{name: value for name, value in row.items() if value is not None} for row in rows],
    }


def tar(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return [
            [member.name, content(member.name, archive.extractfile(member).read())]
            for member in archive
        ]


def card(data):
    """The block of JSON is parsed, since the order of its keys means nothing."""
    text = re.sub(r"(format_version: )\d+", r"\1<varies>", data.decode())
    before, block, after = re.split(r"```json\n(.*?)```", text, flags=re.DOTALL)
    return {"lines": (before + after).splitlines(), **json.loads(block)}


def content(name, data):
    match name.rpartition(".")[2]:
        case "parquet":
            return table(data)
        case "tar":
            return tar(data)
        case "md":
            return card(data)
        case "json":
            return json.loads(data)
        case "jsonl":
            return [json.loads(line) for line in data.splitlines()]
        case "npy":
            array = np.load(io.BytesIO(data))
            return {"dtype": str(array.dtype), "rows": array.tolist()}
        case "txt":
            return data.decode()
        case "html":
            return "a page"  # The report has tests of its own.
        case suffix if suffix in PICTURE_SUFFIXES:
            return picture(data)
    return data


def normalised(value, places):
    """`places` maps each folder of this machine to the word that stands for it."""
    match value:
        case dict():
            return {
                normalised(key, places): (
                    "<varies>" if key in VARYING_FIELDS and item else normalised(item, places)
                )
                for key, item in value.items()
            }
        case list() | tuple():
            return [normalised(item, places) for item in value]
        case str() if value in PICTURE_NAMES:
            return f"<{PICTURE_NAMES[value]}>"
        case str():
            for folder, word in places.items():
                value = value.replace(str(folder), word)
        case bytes():
            return f"bytes {value.hex()}"
        case float():
            return round(value, 5)
    return value


def contents(run_dir, data):
    """Every file of the run outside `work/`, by its name."""
    files = {path.relative_to(run_dir).as_posix(): path for path in sorted(run_dir.rglob("*"))}
    found = {
        name: content(name, path.read_bytes())
        for name, path in files.items()
        if path.is_file() and not name.startswith("work/")
    }
    return normalised(found, {run_dir: "RUN", data: "DATA"})
