"""What all writers have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar

from capfilt.io.storage import Location
from capfilt.records import EDITED, CleanSample
from capfilt.settings.exporting import ExportSettings

Add = Callable[[CleanSample], None]


@dataclass(frozen=True)
class OutputShard:
    """One writer's output for one output shard."""

    name: str
    fragment: Location
    """Where it may leave its rows of a file that covers all output shards."""
    files: list[str]
    """Filled in by the writer."""
    samples: int
    notes: dict[str, Any] = field(default_factory=dict)
    """What the writer adds to the receipt."""


@dataclass(frozen=True)
class Writer(ABC):
    folder: Location
    settings: ExportSettings
    text_slots: Mapping[str, int]
    """With one sample per image: how many text fields each source gets."""

    needs_images: ClassVar[bool] = True
    hint: ClassVar[str] = ""
    """What a user should be told at the end of an export."""

    @abstractmethod
    def open(self, output: OutputShard) -> AbstractContextManager[Add]:
        """Write an output shard, which is published only if the block ends well."""

    def finish(self, outputs: list[OutputShard]) -> list[str]:
        """Write the files that cover all output shards, and name them."""
        return []

    @abstractmethod
    def instructions(self, outputs: list[OutputShard]) -> str:
        """How to load the data, in Markdown."""

    def card_header(self) -> str:
        """YAML for the dataset card."""
        return ""

    def describe(self, sample: CleanSample, unscored: float | None) -> dict[str, Any]:
        """A sample's fields: the same names and types throughout, since loaders infer them from
        the first few. That is why the source's metadata, which varies, is one JSON string."""
        fields = {
            "id": sample.id,
            "key": sample.source.key,
            "shard": sample.shard,
            "position": sample.source.position,
            "text": sample.main.text,
            "source": sample.main.source,
            "itm": unscored if sample.main.itm is None else sample.main.itm,
            "width": sample.width,
            "height": sample.height,
            "metadata": json.dumps(sample.source.metadata, default=str),
        }
        for source, slot, ending in self.slots():
            own = [text for text in sample.texts if text.source == source]
            text, _, itm = own[slot] if slot < len(own) else ("", source, None)
            fields[f"{source}_text{ending}"] = text
            fields[f"{source}_itm{ending}"] = unscored if itm is None else itm
        # A trainer that reads only these two fields must see a person's text as well.
        empty = [name for name in ("web_text", "synthetic_text") if fields.get(name) == ""]
        if sample.main.source == EDITED and empty:
            fields[empty[0]] = sample.main.text
        return fields

    def slots(self) -> Iterable[tuple[str, int, str]]:
        for source, count in self.text_slots.items():
            for slot in range(count):
                yield source, slot, f"_{slot + 1}" if slot else ""

    def describe_as_json(self, sample: CleanSample, **first: str) -> bytes:
        # A null in the first samples would leave `datasets` with no type for the field.
        return json.dumps(first | self.describe(sample, unscored=-1.0), ensure_ascii=False).encode()


def data_files(pattern: str) -> str:
    """Tells `datasets` which files are the data; it would count suffixes and guess."""
    return f'configs:\n- config_name: default\n  data_files: "{pattern}"\n'
