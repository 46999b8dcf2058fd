"""Limits on a sample's metadata and texts, which would else multiply its cost (docs/inputs.md)."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from capfilt.errors import UnusableSample

MOST_JSON_BYTES = 8 * 2**20
MOST_JSON_VALUES = 250_000
DEEPEST_JSON = 64
MOST_TEXTS = 500
FEW_TEXTS = 10
MOST_REPEATED_BYTES = 128 * 2**20

JSON_TOO_LARGE = f"metadata over {MOST_JSON_BYTES >> 20} MiB or {MOST_JSON_VALUES:,} values"
JSON_TOO_DEEP = f"JSON nested over {DEEPEST_JSON} levels"
TOO_MANY_TEXTS = f"over {MOST_TEXTS} texts"
TOO_MUCH_REPEATED = f"its pairs would take over {MOST_REPEATED_BYTES >> 20} MiB"

ENCODER = json.JSONEncoder(default=str)


def is_too_deep(value: Any) -> bool:
    """Walk level by level, since a deep value would break recursion."""
    level = [value]
    for _ in range(DEEPEST_JSON + 1):
        if not (containers := [item for item in level if isinstance(item, (dict, list))]):
            return False
        level = [
            v for node in containers for v in (node.values() if isinstance(node, dict) else node)
        ]
    return True


def as_json(metadata: Mapping[str, Any]) -> bytes:
    return ENCODER.encode(metadata).encode() if metadata else b""


def check_json(data: bytes) -> None:
    """Check JSON before it is parsed. The number of commas approximates the number of values."""
    if len(data) > MOST_JSON_BYTES or data.count(b",") > MOST_JSON_VALUES:
        raise UnusableSample(JSON_TOO_LARGE)


def check_repetition(
    texts: int, files: Iterable[bytes | None], metadata: Mapping[str, Any]
) -> None:
    """Each output pair holds the image, the extras and the metadata again."""
    if texts > FEW_TEXTS:
        size = sum(len(file or b"") for file in files) + len(as_json(metadata))
        if texts * size > MOST_REPEATED_BYTES:
            raise UnusableSample(TOO_MUCH_REPEATED)
