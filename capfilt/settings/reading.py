"""How inputs are read."""

import codecs
from dataclasses import dataclass, fields
from typing import Any

from capfilt.errors import UsageError
from capfilt.io.images import PILLOW_MAX_PIXELS
from capfilt.settings.group import AUTO, OneOrMore, SettingsGroup, flag, setting

NO_FIELD = "none"
# These are in every fingerprint, even at their defaults. A new setting must not join them.
ALWAYS_COUNTED = (
    *("image_field", "text_field", "encoding", "salvage", "image_root", "shard_size"),
    *("max_pixels", "max_member_bytes", "max_text_length"),
)


@dataclass(frozen=True)
class ReadSettings(SettingsGroup):
    image_field: str = setting(AUTO, "The tar member or column that holds the image.")
    text_field: OneOrMore = setting(
        AUTO, "Where the text is: txt, json.captions, a column, or none. Repeatable."
    )
    encoding: str = setting("utf-8", "The encoding of text files and manifests.")
    salvage: bool = setting(False, "Keep the readable part of a damaged tar.")
    max_pixels: int = setting(
        120_000_000, "Drop larger images.", at_least=1, at_most=PILLOW_MAX_PIXELS
    )
    max_member_bytes: int = setting(64 * 2**20, "Drop samples with a larger file.", at_least=1)
    max_text_length: int = setting(20_000, "Drop samples with more characters of text.", at_least=1)
    split_lines: bool = setting(False, "Each line of a text is a caption of its own.")
    clean_text: bool = setting(
        False, "Repair web texts, and strip markup, links, phone numbers and boilerplate."
    )
    exclude: tuple[str, ...] = setting((), "A glob of files that are no samples. Repeatable.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text_fields("text_field", self.text_field)
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise UsageError(f"unknown --encoding {self.encoding}; try cp1252 or utf-16") from None

    @property
    def named_text_fields(self) -> tuple[str, ...]:
        """The text fields that the user has named: none under `auto` or `none`."""
        if isinstance(self.text_field, tuple):
            return self.text_field
        return () if self.text_field in (AUTO, NO_FIELD) else (self.text_field,)

    def identity(self) -> dict[str, Any]:
        """For fingerprints. Other settings count only when used, so a new one outdates nothing."""
        return {
            spec.name: getattr(self, spec.name)
            for spec in fields(self)
            if spec.name in ALWAYS_COUNTED or getattr(self, spec.name) != spec.default
        }


@dataclass(frozen=True)
class InputSettings(ReadSettings):
    image_root: str = setting("", "The folder that a manifest's paths start from, if not its own.")
    shard_size: int = setting(
        1000, "Samples per shard, for folders, manifests and Parquet files.", at_least=1
    )


@dataclass(frozen=True)
class HumanSettings(SettingsGroup):
    human: tuple[str, ...] = setting((), "A trusted dataset to add unfiltered. Repeatable.")
    human_text_field: OneOrMore = setting(AUTO, "Where its texts are. Repeatable.")
    human_image_root: str = setting("", "The folder that its manifest's paths start from.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text_fields("human_text_field", self.human_text_field)


def check_text_fields(name: str, value: OneOrMore) -> None:
    for word in (AUTO, NO_FIELD):
        if isinstance(value, tuple) and word in value:
            raise UsageError(f"{flag(name)} {word} can't be given beside another {flag(name)}")
