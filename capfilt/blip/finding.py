"""Finds the checkpoints that capfilt's own BLIP runs or trains from. Nothing here imports torch."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from capfilt.errors import UsageError
from capfilt.io import hub
from capfilt.settings.scoring import BUILTIN

# Only a model with a `decoding` or a `text_format` needs these versions. Any other is written in
# the version before, so that its files and fingerprint don't change.
ADAPTER_FORMAT_VERSION = 3
MODEL_FORMAT_VERSION = 2

Kind = Literal[
    "captioner",
    "adapter captioner",
    "ITM filter",
    "adapter filter",
    "vision tower",
    "text tower",
    "original checkpoint",
]
KINDS: dict[str, Kind] = {
    "BlipForConditionalGeneration": "captioner",
    "BlipForImageTextRetrieval": "ITM filter",
    "AlbefForImageTextRetrieval": "ITM filter",
}
TOWERS: dict[str, Kind] = {"vit": "vision tower", "dinov2": "vision tower", "bert": "text tower"}


@dataclass(frozen=True)
class Checkpoint(hub.ModelFiles):
    kind: Kind

    # Besides the weights, stored fingerprints cover only these files.
    fingerprinted = ("*.json", "vocab.txt")

    @property
    def image_size(self) -> int:
        return self.config.get("vision_config", {}).get("image_size", 384)

    @property
    def extras(self) -> dict[str, Any]:
        """The settings of a capfilt export that transformers' configuration has no field for."""
        return self.config.get("capfilt", {})

    @property
    def decoding(self) -> dict[str, Any]:
        """The prompt that a captioner was trained with, and lengths that suit its texts."""
        return (self.config if self.is_adapter else self.extras).get("decoding", {})


class OriginalCheckpoint(Checkpoint):
    """A .pth file as published by BLIP's or ALBEF's authors."""

    @cached_property
    def weights(self) -> tuple[Path, ...]:
        return (Path(self.name),)


def kind_of(files: hub.ModelFiles) -> Kind | None:
    """Return None for a model that capfilt's own BLIP code can't run."""
    if files.is_adapter:
        return "adapter captioner" if files.config.get("role") == "captioner" else "adapter filter"
    return KINDS.get(files.architecture) or TOWERS.get(files.model_type)


def examine(files: hub.ModelFiles) -> Checkpoint:
    name, config = files.name, files.config
    if not (kind := kind_of(files)):
        raise UsageError(f"{name} is a {files.architecture}; this takes {', '.join(KINDS)}")
    if files.is_adapter and config.get("format_version") not in range(
        1, ADAPTER_FORMAT_VERSION + 1
    ):
        raise UsageError(f"the adapter {name} has a format this release lacks; upgrade capfilt")
    if config.get("capfilt", {}).get("format_version", 0) > MODEL_FORMAT_VERSION:
        raise UsageError(f"{name} was made by a newer capfilt; upgrade to load it")
    return Checkpoint(name, files.revision, files.folder, config, kind)


def find(name: str, revision: str | None = None) -> Checkpoint:
    return examine(hub.find(name, revision))


def find_captioner(name: str, revision: str | None = None) -> Checkpoint:
    return as_captioner(find(within(name, "captioner"), revision))


def as_captioner(checkpoint: Checkpoint) -> Checkpoint:
    return expect(checkpoint, "a captioner", "captioner", "adapter captioner")


def find_filter(name: str, revision: str | None = None) -> Checkpoint:
    return as_filter(find(within(name, "filter"), revision))


def as_filter(checkpoint: Checkpoint) -> Checkpoint:
    if checkpoint.kind == "captioner":
        raise UsageError(
            f"{checkpoint.name} is a captioner, with no ITM head; give --filter an ITM, CLIP or "
            f"SigLIP model, an adapter folder or '{BUILTIN}'"
        )
    return expect(checkpoint, "a filter", "ITM filter", "adapter filter")


def find_start(name: str) -> list[Checkpoint]:
    """Find the whole model that a training starts from. Pretraining's output gives two checkpoints,
    a filter and a captioner."""
    if (file := Path(name).expanduser().resolve()).is_file():
        return [OriginalCheckpoint(str(file), None, file.parent, {}, "original checkpoint")]
    inner = [folder for role in ("filter", "captioner") if (folder := within(name, role)) != name]
    found = [find(folder) for folder in inner or [name]]
    return [expect(one, "a whole BLIP or ALBEF model", "captioner", "ITM filter") for one in found]


def find_tower(name: str, kind: Kind) -> Checkpoint:
    types = " or ".join(model_type for model_type in TOWERS if TOWERS[model_type] == kind)
    return expect(find(name), f"a {kind} ({types})", kind)


def within(name: str, role: str) -> str:
    """Return the folder for `role` if `name` is pretraining's output, and otherwise `name`."""
    inner = Path(name).expanduser() / role
    is_output = (inner / "config.json").exists() and not (inner.parent / "config.json").exists()
    return str(inner) if is_output and name != BUILTIN else name


def expect(checkpoint: Checkpoint, wanted: str, *kinds: Kind) -> Checkpoint:
    if checkpoint.kind not in kinds:
        article = "an" if checkpoint.kind[0] in "aIo" else "a"
        raise UsageError(
            f"{checkpoint.name} is {article} {checkpoint.kind}, not {wanted}; give one"
        )
    return checkpoint


def find_backbone(adapter: Checkpoint, at_hand: Checkpoint | None = None) -> Checkpoint:
    """Find the captioner that an adapter was trained on. `at_hand` is used if it has the same
    weights. A whole model is its own backbone."""
    if not adapter.is_adapter:
        return adapter
    wanted = adapter.config["backbone"]
    if at_hand and at_hand.digest == wanted["digest"]:
        return at_hand
    backbone = find_captioner(wanted["name"], wanted["revision"])
    if backbone.digest != wanted["digest"]:
        raise UsageError(
            f"{adapter.name} was trained on other weights than {backbone.name} now has; "
            "restore them, or train it again with `capfilt finetune`"
        )
    return backbone
