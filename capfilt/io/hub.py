"""Finds a model's files, in a folder or on the Hugging Face hub, and says exactly which they are.

The small files come first, so that a model can be refused before its weights are fetched. Nothing
here imports torch: a finished run is recognised without loading a model.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from capfilt.errors import UsageError, describe
from capfilt.records import fingerprint

ADAPTER_CONFIG = "adapter.json"
ADAPTER_WEIGHTS = "adapter.safetensors"
# Configurations, vocabularies, chat templates and, for --trust-remote-code, code.
SMALL_FILES = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "*.py")
# Many repositories hold their weights in both formats; the first that is there is enough.
WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")


class HubUnreachable(UsageError):
    """The hub gave no answer, so the model may well exist."""


@dataclass(frozen=True)
class ModelFiles:
    name: str
    """A hub id, an absolute folder, or the name of a model that ships with capfilt."""
    revision: str | None
    """The commit, for a hub id."""
    folder: Path
    config: dict[str, Any]

    fingerprinted: ClassVar[tuple[str, ...]] = (
        "*.json",
        "*.model",
        "*.jinja",
        "*.py",
        "vocab.txt",
        "merges.txt",
    )

    @cached_property
    def weights(self) -> tuple[Path, ...]:
        """Fetched at the first use."""
        patterns = [ADAPTER_WEIGHTS] if self.is_adapter else WEIGHT_PATTERNS
        for pattern in patterns:
            if self.revision and not (self.folder / pattern.replace("*", "")).exists():
                download(self.name, self.revision, [pattern])
            if files := sorted(self.folder.glob(pattern)):
                return tuple(files)
        raise UsageError(f"the model {self.name} has no weights: expected {' or '.join(patterns)}")

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the weights (joined, if they come in several files)."""
        return "+".join(file_digest(path) for path in self.weights)

    @cached_property
    def fingerprint(self) -> str:
        """Covers the configuration and the vocabulary too."""
        small = sorted(path for pattern in self.fingerprinted for path in self.folder.glob(pattern))
        return fingerprint(self.digest, [file_digest(path) for path in small])

    @property
    def identity(self) -> dict[str, str | None]:
        return {"name": self.name, "revision": self.revision, "digest": self.digest}

    @property
    def is_adapter(self) -> bool:
        return (self.folder / ADAPTER_CONFIG).exists()

    @property
    def architecture(self) -> str:
        return (self.config.get("architectures") or ["model of unknown class"])[0]

    @property
    def model_type(self) -> str:
        return self.config.get("model_type", "")

    def here(self) -> Self:
        """The same model on this machine, which may be another than the one that found it."""
        fetched = vars(self).get("weights", ())
        if all(path.exists() for path in (self.folder, *fetched)):
            return self
        return replace(self, folder=find(self.name, self.revision).folder)


def find(name: str, revision: str | None = None) -> ModelFiles:
    if name == "builtin":
        return in_folder(name, None, Path(__file__).parent.parent / "builtin_filter")
    if (folder := Path(name).expanduser()).is_dir():
        return in_folder(str(folder.resolve()), None, folder.resolve())
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise UsageError(f"the model {name} is neither a folder nor a hub id (owner/name)")
    folder = download(name, revision)
    return in_folder(name, folder.name, folder)


def in_folder(name: str, revision: str | None, folder: Path) -> ModelFiles:
    config = folder / (ADAPTER_CONFIG if (folder / ADAPTER_CONFIG).exists() else "config.json")
    if not config.exists() and any(folder.glob("open_clip_*")):
        raise UsageError(
            f"{name} is in open_clip's format, which transformers can't load; give a copy that "
            "has a config.json, as the repositories of openai/clip-* and google/siglip2-* do"
        )
    try:
        return ModelFiles(name, revision, folder, dict(json.loads(config.read_bytes())))
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{name} is not a model folder ({describe(error)})") from error


def download(name: str, revision: str | None, patterns: Sequence[str] = SMALL_FILES) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        """Files that are already in the cache don't deserve a progress bar."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 2})

    try:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=[*patterns], tqdm_class=LateBar
            )
        )
    except Exception as error:
        answers = [e for e in (error, error.__cause__) if isinstance(e, HfHubHTTPError)]
        is_refused = any(answer.response.status_code in (401, 403, 404) for answer in answers)
        raise (UsageError if is_refused else HubUnreachable)(
            f"can't fetch the model {name}; check its name and the network, or give a local folder "
            f"({describe(error)[:200]})"
        ) from error


def file_digest(path: Path) -> str:
    """The hub's cache links a large file to a blob that is named after its SHA-256. With Xet, that
    is a link too, and the last name is another kind of hash."""
    path.stat()  # A broken or circular link is an error.
    blob = path
    while blob.is_symlink():
        blob = blob.parent / blob.readlink()
        if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name):
            return blob.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
