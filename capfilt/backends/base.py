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
    """Weights that something in this process still holds are shared, not loaded again."""
    if (model := _loaded.get(key)) is None:
        model = _loaded[key] = load()
    return model


@dataclass(frozen=True)
class Batch:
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
        """For work that a captioner and a scorer share, such as a ViT's pass."""
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]

    def each(self, model: Hashable, encode: Encode) -> "Tensor":
        """A row for each image. `encode` gets only the files that `model` has not just seen."""
        if self.encodings is None:
            return encode(self.images)
        return self.encodings.of(model, self.images, encode)


class Backend:
    runtime: "Runtime"
    views: Collection[View] = ()
    """How it wants each image prepared, which is done on the decoding threads."""


class CaptionBackend(Backend, ABC):
    lookahead = 0
    """How many images it wants to be told of before their captions are asked for."""

    @abstractmethod
    def caption(self, batch: Batch) -> list[list[Text]]:
        """Each image's captions, with a `problem` for any that is no use."""

    def announce(self, batch: Batch) -> None:
        """These images' captions will be asked for, so a server may start on them."""

    def abandon(self) -> None:
        """What has been announced is no longer wanted."""

    def context(self, sample: Sample) -> str | None:
        """Stands for all that the captions depend on beside the image, such as the web text."""
        return None

    def token_losses(self, batch: Batch, texts: Sequence[Sequence[str]]) -> list[float]:
        """The cross-entropy of each token of each image's texts, if it can tell."""
        return []


class ScoreBackend(Backend, ABC):
    @abstractmethod
    def score(self, batch: Batch, texts: Sequence[Sequence[Text]]) -> list[list[Scores]]:
        """For each of an image's texts: `margin`, a logit with 0 as a sensible cut, and the spec's
        columns. An image's web texts come before its captions."""

    def embed_images(self, batch: Batch) -> "Tensor":
        """Unit vectors, if the spec `has_embeddings`."""
        raise NotImplementedError

    def embed_texts(self, texts: Sequence[str]) -> "Tensor":
        raise NotImplementedError


class DescribeBackend(Backend, ABC):
    @abstractmethod
    def describe(self, batch: Batch) -> list[Description]:
        """For each image, a value for each column of the spec's schema."""


@dataclass(frozen=True)
class Identity:
    """All that a model's results depend on. A pass's fingerprint is made of it."""

    weights: list[str]
    settings: dict[str, Any]
    models: dict[str, dict[str, Any]]
    """For people, by role: name, revision, digest, precision and image size."""
    ignored: tuple[str, ...] = ()
    """The settings that have no effect on this model's results."""


@dataclass(frozen=True)
class Spec(ABC):
    name: str
    """As a later command can find the model again."""
    settings: BackendSettings

    @property
    def columns(self) -> list[str]:
        """The names of the numbers that it gives each text, beside a scorer's margin."""
        return []

    @abstractmethod
    def identify(self) -> Identity:
        """This may fetch the weights, but loads none."""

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
        """Refuse an input whose first samples lack the fields that it needs."""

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
        """Texts in other scripts count as unscored."""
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
        """Whether its margin knows more than the cosine of its embeddings."""
        return False

    def require_embeddings(self) -> None:
        if not self.has_embeddings:
            raise UsageError(
                f"{self.name} has no ITC to rank by; give a whole ITM, CLIP or SigLIP model"
            )

    @abstractmethod
    def load(self, device: str | None = None) -> ScoreBackend: ...
