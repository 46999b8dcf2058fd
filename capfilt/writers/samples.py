"""What a writer is given."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from capfilt.records import Sample


class ScoredText(NamedTuple):
    text: str
    source: str
    itm: float | None
    """None for a text that is not scored, such as a person's."""


@dataclass(frozen=True)
class KeptSample:
    """An output sample, as the decisions describe it: an image with one kept text or, under
    `--one-per-image` or `--template`, with all of them."""

    id: str
    """Unique in the output, and free of dots."""
    image_id: str
    shard: str
    key: str
    position: int
    checksum: str
    width: int
    height: int
    texts: tuple[ScoredText, ...]
    """Each with any trigger word."""
    main: ScoredText
    """The first of them, or what `--template` makes of them all."""
    decided_text: str
    """The main text, without what the trigger or the template puts around it."""
    name: str | None
    """Its path in a folder, without a suffix, unless that is its id."""
    embedding: Any
    """For the `embeddings` format: the image's vector, as a NumPy array."""


@dataclass(frozen=True)
class CleanSample(KeptSample):
    """A kept sample, joined with the input."""

    source: Sample
    image: bytes | None
    suffix: str
