"""Finds a model's files, in a folder or on the Hugging Face hub, and says exactly which they are.

Nothing here imports torch: a finished run is recognised without loading a model.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from capfilt.errors import UsageError, describe
from capfilt.records import fingerprint

BUILTIN = "builtin"
BUILTIN_FOLDER = Path(__file__).parent / "builtin_filter"
ADAPTER_CONFIG = "adapter.json"
ADAPTER_WEIGHTS = "adapter.safetensors"
ADAPTER_FORMAT_VERSION = 1
WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")

Kind = Literal["captioner", "ITM filter", "adapter filter"]
KINDS: dict[str, Kind] = {
    "BlipForConditionalGeneration": "captioner",
    "BlipForImageTextRetrieval": "ITM filter",
}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """A hub id, an absolute folder, or `builtin`."""
    revision: str | None
    """The commit, for a hub id."""
    folder: Path
    kind: Kind
    config: dict[str, Any]
    weights: tuple[Path, ...]

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the weights (joined, if they come in several files)."""
        return "+".join(file_digest(path) for path in self.weights)

    @cached_property
    def fingerprint(self) -> str:
        """Covers the configuration and the vocabulary too."""
        small = sorted([*self.folder.glob("*.json"), *self.folder.glob("vocab.txt")])
        return fingerprint(self.digest, [file_digest(path) for path in small])

    @property
    def identity(self) -> dict[str, str | None]:
        return {"name": self.name, "revision": self.revision, "digest": self.digest}

    @property
    def image_size(self) -> int:
        return self.config.get("vision_config", {}).get("image_size", 384)


def find_captioner(name: str, revision: str | None = None) -> Checkpoint:
    checkpoint = find(name, revision)
    if checkpoint.kind != "captioner":
        raise UsageError(
            f"{name} is an {checkpoint.kind}, not a captioner; give --captioner a BLIP captioner"
        )
    return checkpoint


def find_filter(name: str, revision: str | None = None) -> Checkpoint:
    checkpoint = find(name, revision)
    if checkpoint.kind == "captioner":
        raise UsageError(
            f"{name} is a captioner, with no ITM head; give --filter a BLIP ITM model, "
            f"an adapter folder or '{BUILTIN}'"
        )
    return checkpoint


def find_backbone(adapter: Checkpoint, at_hand: Checkpoint | None = None) -> Checkpoint:
    """The captioner that an adapter was trained on: `at_hand`, if it has the very same weights."""
    wanted = adapter.config["backbone"]
    if at_hand and at_hand.digest == wanted["digest"]:
        return at_hand
    backbone = find_captioner(wanted["name"], wanted["revision"])
    if backbone.digest != wanted["digest"]:
        raise UsageError(
            f"the filter {adapter.name} was trained on other weights than {backbone.name} now has; "
            "restore them, or train it again with `capfilt finetune filter --adapter`"
        )
    return backbone


def find_again(checkpoint: Checkpoint) -> Checkpoint:
    if all(path.exists() for path in checkpoint.weights):
        return checkpoint
    return find(checkpoint.name, checkpoint.revision)


def find(name: str, revision: str | None) -> Checkpoint:
    if name == BUILTIN:
        return examine(name, None, BUILTIN_FOLDER)
    if (folder := Path(name).expanduser()).is_dir():
        return examine(str(folder.resolve()), None, folder.resolve())
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise UsageError(f"the model {name} is neither a folder nor a hub id (owner/name)")
    folder = download(name, revision)
    return examine(name, folder.name, folder)


def download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        """Files that are already in the cache don't deserve a progress bar."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 2})

    try:
        # Many repositories hold their weights in both formats; one is enough.
        for pattern in WEIGHT_PATTERNS:
            files = ["*.json", "vocab.txt", ADAPTER_WEIGHTS, pattern]
            folder = Path(
                snapshot_download(name, revision=revision, allow_patterns=files, tqdm_class=LateBar)
            )
            if any(folder.glob(pattern)):
                break
    except Exception as error:
        raise UsageError(
            f"can't fetch the model {name}; check its name and the network, or give a local folder "
            f"({describe(error)[:200]})"
        ) from error
    return folder


def examine(name: str, revision: str | None, folder: Path) -> Checkpoint:
    if (folder / ADAPTER_CONFIG).exists():
        config = read_json(folder / ADAPTER_CONFIG)
        if config.get("format_version") != ADAPTER_FORMAT_VERSION:
            raise UsageError(f"the adapter {name} has a format this release lacks; upgrade capfilt")
        weights = weight_files(name, folder, ADAPTER_WEIGHTS)
        return Checkpoint(name, revision, folder, "adapter filter", config, weights)
    config = read_json(folder / "config.json")
    architecture = (config.get("architectures") or ["model of unknown class"])[0]
    if architecture not in KINDS:
        raise UsageError(f"{name} is a {architecture}; capfilt runs {' and '.join(KINDS)}")
    weights = weight_files(name, folder, *WEIGHT_PATTERNS)
    return Checkpoint(name, revision, folder, KINDS[architecture], config, weights)


def weight_files(name: str, folder: Path, *patterns: str) -> tuple[Path, ...]:
    for pattern in patterns:
        if files := sorted(folder.glob(pattern)):
            return tuple(files)
    raise UsageError(f"the model {name} has no weights: expected {' or '.join(patterns)}")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{path.parent} is not a model folder ({describe(error)})") from error


def file_digest(path: Path) -> str:
    blob = path.resolve()
    if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name):
        return blob.name  # The hub's cache names a large file after its SHA-256.
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
