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
BUILTIN_FOLDER = Path(__file__).parent.parent / "builtin_filter"
ADAPTER_CONFIG = "adapter.json"
ADAPTER_WEIGHTS = "adapter.safetensors"
ADAPTER_FORMAT_VERSION = 2
WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
MODEL_FORMAT_VERSION = 1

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

    @property
    def is_adapter(self) -> bool:
        return self.kind in ("adapter captioner", "adapter filter")

    @property
    def extras(self) -> dict[str, Any]:
        """What capfilt's own exports say that transformers' configuration can't."""
        return self.config.get("capfilt", {})


def find_captioner(name: str, revision: str | None = None) -> Checkpoint:
    checkpoint = find(within(name, "captioner"), revision)
    return expect(checkpoint, "a captioner", "captioner", "adapter captioner")


def find_filter(name: str, revision: str | None = None) -> Checkpoint:
    checkpoint = find(within(name, "filter"), revision)
    if checkpoint.kind == "captioner":
        raise UsageError(
            f"{name} is a captioner, with no ITM head; give --filter a BLIP ITM model, "
            f"an adapter folder or '{BUILTIN}'"
        )
    return expect(checkpoint, "a filter", "ITM filter", "adapter filter")


def find_start(name: str) -> list[Checkpoint]:
    """Whole weights to train on from. Pretraining's output has them in two folders."""
    if (file := Path(name).expanduser().resolve()).is_file():
        return [Checkpoint(str(file), None, file.parent, "original checkpoint", {}, (file,))]
    parts = [part for role in ("filter", "captioner") if (part := within(name, role)) != name]
    found = [find(part, None) for part in parts or [name]]
    return [expect(one, "a whole BLIP or ALBEF model", "captioner", "ITM filter") for one in found]


def find_tower(name: str, kind: Kind) -> Checkpoint:
    types = " or ".join(model_type for model_type in TOWERS if TOWERS[model_type] == kind)
    return expect(find(name, None), f"a {kind} ({types})", kind)


def within(name: str, role: str) -> str:
    """Pretraining's output holds a folder for each role."""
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
    """The captioner that an adapter was trained on: `at_hand`, if it has the very same weights.
    A whole model is its own backbone."""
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
        if config.get("format_version") not in range(1, ADAPTER_FORMAT_VERSION + 1):
            raise UsageError(f"the adapter {name} has a format this release lacks; upgrade capfilt")
        weights = weight_files(name, folder, ADAPTER_WEIGHTS)
        role: Kind = "adapter captioner" if config.get("role") == "captioner" else "adapter filter"
        return Checkpoint(name, revision, folder, role, config, weights)
    config = read_json(folder / "config.json")
    architecture = (config.get("architectures") or ["model of unknown class"])[0]
    if not (kind := KINDS.get(architecture) or TOWERS.get(config.get("model_type", ""))):
        raise UsageError(f"{name} is a {architecture}; capfilt runs {', '.join(KINDS)}")
    if config.get("capfilt", {}).get("format_version", 0) > MODEL_FORMAT_VERSION:
        raise UsageError(f"{name} was made by a newer capfilt; upgrade to load it")
    weights = weight_files(name, folder, *WEIGHT_PATTERNS)
    return Checkpoint(name, revision, folder, kind, config, weights)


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
