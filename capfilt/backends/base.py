"""What the rest of capfilt may ask of a model.

A spec names a model and checks its settings. It is cheap to make, and travels to the workers, which
`load` it into a backend. docs/architecture.md shows how to add one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

import pyarrow as pa

from capfilt.backends.encodings import Encode, Encodings
from capfilt.backends.recent import RecentTexts
from capfilt.errors import UsageError
from capfilt.io.journal import Journal
from capfilt.io.prefetch import Decoded, View
from capfilt.records import Sample, Scripts, Text
from capfilt.settings.captioning import CaptionSettings
from capfilt.settings.run import BackendSettings

if TYPE_CHECKING:
    from torch import Tensor

    from capfilt.backends.runtime import Runtime

T = TypeVar("T")
Scores = dict[str, float]
Description = dict[str, Any]

MARGIN = "margin"
LOG_PROBABILITY = "log_probability"

_loaded: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def loaded_once(key: Hashable, load: Callable[[], T]) -> T:
    """Return the model that is loaded under `key`, and call `load` only if this process no longer
    holds one."""
    if (model := _loaded.get(key)) is None:
        model = _loaded[key] = load()
    return model


@dataclass(frozen=True)
class Batch:
    """The images of one model call, and the caches that the backends share while they work on
    it."""

    images: Sequence[Decoded]
    seeds: Sequence[object] = ()
    """With `--seed`, an image's seed decides its random numbers. Two images may have the same."""
    journal: Journal | None = None
    encodings: Encodings | None = None
    recent: RecentTexts = field(default_factory=RecentTexts)
    _results: dict[Hashable, Any] = field(default_factory=dict)

    def views(self, view: View) -> list[Any]:
        return [image.views[view] for image in self.images]

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute a result once for this batch, so that a captioner and a scorer can share work
        such as a ViT pass."""
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]

    def each(self, model: Hashable, encode: Encode) -> "Tensor":
        """Return a row for each image. `encode` is called only on the files that `model` has not
        seen recently."""
        if self.encodings is None:
            return encode(self.images)
        return self.encodings.of(model, self.images, encode)


class Backend:
    runtime: "Runtime"
    views: Collection[View] = ()
    """The forms in which the backend needs each image. They are made on the decoding threads."""


class CaptionBackend(Backend, ABC):
    lookahead = 0
    """How many images should be announced before their captions are asked for."""

    @abstractmethod
    def caption(self, batch: Batch) -> list[list[Text]]:
        """Return each image's captions. A caption that is unusable has a `problem`."""

    def announce(self, batch: Batch) -> None:
        """Say that these images' captions will be asked for, so that a server can start early."""

    def abandon(self) -> None:
        """Drop the announced images whose captions have not been asked for."""

    def context(self, sample: Sample) -> str | None:
        """Return a hash of whatever the captions depend on besides the image, such as a web text in
        the prompt."""
        return None

    def token_losses(self, batch: Batch, texts: Sequence[Sequence[str]]) -> list[float]:
        """Return the cross-entropy of every token of the texts, or [] if the model has none."""
        return []


class ScoreBackend(Backend, ABC):
    @abstractmethod
    def score(self, batch: Batch, texts: Sequence[Sequence[Text]]) -> list[list[Scores]]:
        """Return `margin` and the spec's columns for each text of each image.

        The margin is a logit, for which 0 is a sensible cut. Callers put an image's web texts
        before its captions.
        """

    def embed_images(self, batch: Batch) -> "Tensor":
        """Return a unit vector for each image. Only a spec that `has_embeddings` offers this."""
        raise NotImplementedError

    def embed_texts(self, texts: Sequence[str]) -> "Tensor":
        raise NotImplementedError


class DescribeBackend(Backend, ABC):
    @abstractmethod
    def describe(self, batch: Batch) -> list[Description]:
        """Return a row of the spec's schema for each image."""


@dataclass(frozen=True)
class Identity:
    """All that a model's results depend on. A pass's fingerprint is made of it."""

    weights: list[str]
    settings: dict[str, Any]
    models: dict[str, dict[str, Any]]
    """Each role's name, revision, digest, precision and image size, to show to users."""
    ignored: tuple[str, ...] = ()
    """The settings that have no effect on this model's results."""


@dataclass(frozen=True)
class Spec(ABC):
    name: str
    """A name by which a later command can find the model again."""
    settings: BackendSettings

    @property
    def columns(self) -> list[str]:
        """The names of the numbers that the model gives each text, besides a scorer's margin."""
        return []

    @abstractmethod
    def identify(self) -> Identity:
        """Say what the model's results depend on. This may download weights, but loads none."""

    def runtime(self, device: str | None) -> "Runtime":
        from capfilt.backends.runtime import Runtime  # It imports torch.

        running = self.settings.running
        return Runtime.choose(running.changed(device=device or running.device))


class CaptionerSpec(Spec):
    @property
    def decoding(self) -> CaptionSettings:
        """The settings, with this captioner's defaults for those that are unset."""
        return self.settings.captioning

    def check_input(self, first: Iterable[Sample]) -> None:
        """Refuse an input whose first samples lack the fields that the captioner needs."""

    @abstractmethod
    def load(self, device: str | None = None) -> CaptionBackend: ...


class DescriberSpec(Spec):
    """An image pass: it stores numbers or vectors for each picture, whatever its texts."""

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def load(self, device: str | None = None) -> DescribeBackend: ...


class ScorerSpec(Spec):
    @property
    def scripts(self) -> Scripts:
        """The scripts that the filter can read, or None for all. Other texts count as unscored."""
        return None

    @property
    def is_calibrated(self) -> bool:
        """Whether a margin of 0 is known to be a sensible cut."""
        return True

    @property
    def has_embeddings(self) -> bool:
        return False

    @property
    def reranks(self) -> bool:
        """Whether the margin says more than the embeddings' cosine, so that re-ranking can help."""
        return False

    def require_embeddings(self) -> None:
        if not self.has_embeddings:
            raise UsageError(
                f"{self.name} has no ITC to rank by; give a whole ITM, CLIP or SigLIP model"
            )

    @abstractmethod
    def load(self, device: str | None = None) -> ScoreBackend: ...
