"""The image passes: picture checks, descriptors for finding copies, and the filter's embedding."""

from dataclasses import dataclass, replace

import pyarrow as pa
from PIL import Image

from capfilt.backends.base import (
    Batch,
    DescribeBackend,
    DescriberSpec,
    Description,
    Identity,
    ScoreBackend,
    ScorerSpec,
)
from capfilt.backends.blip.specs import WithLikelihood
from capfilt.backends.ensemble.specs import EnsembleSpec
from capfilt.backends.transformers.specs import ContrastiveSpec
from capfilt.copies import descriptor
from capfilt.io.looks import is_blank, sharpness
from capfilt.io.prefetch import View
from capfilt.settings.pictures import BLANK, EMBEDDING, SHARPNESS

# Raise this when the checks give other results, so that stored ones are made again.
CHECKS_VERSION = 2


class ChecksSpec(DescriberSpec):
    @property
    def schema(self) -> pa.Schema:
        return pa.schema({BLANK: pa.bool_(), SHARPNESS: pa.float32()})

    def identify(self) -> Identity:
        return Identity([], {"checks": CHECKS_VERSION}, {})

    def load(self, device: str | None = None) -> DescribeBackend:
        return WithoutModel(self, device, check)


def check(image: Image.Image) -> Description:
    return {BLANK: is_blank(image), SHARPNESS: sharpness(image)}


class CopiesSpec(DescriberSpec):
    @property
    def schema(self) -> pa.Schema:
        return descriptor.SCHEMA

    def identify(self) -> Identity:
        return Identity([], {"descriptor": descriptor.VERSION}, {})

    def load(self, device: str | None = None) -> DescribeBackend:
        return WithoutModel(self, device, descriptor.describe)


class WithoutModel(DescribeBackend):
    """An image pass whose view of a picture is already its description, so the decoding threads do
    all the work."""

    def __init__(self, spec: DescriberSpec, device: str | None, view: View) -> None:
        # The models' precision may be one that this machine lacks.
        spec = replace(spec, settings=spec.settings.changed(precision="fp32"))
        self.view, self.views, self.runtime = view, [view], spec.runtime(device)

    def describe(self, batch: Batch) -> list[Description]:
        return batch.views(self.view)


@dataclass(frozen=True)
class EmbeddingSpec(DescriberSpec):
    model: ContrastiveSpec

    @staticmethod
    def of(scorer: ScorerSpec) -> "EmbeddingSpec | None":
        """Return the embedding pass of a filter's CLIP or SigLIP model, or None if it has none."""
        if isinstance(scorer, WithLikelihood):
            scorer = scorer.filter
        if isinstance(scorer, EnsembleSpec):
            scorer = scorer.contrastive
        if isinstance(scorer, ContrastiveSpec):
            return EmbeddingSpec(scorer.name, scorer.settings, scorer)
        return None

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({EMBEDDING: pa.list_(pa.float16())})

    def identify(self) -> Identity:
        identity = self.model.identify()
        return replace(identity, models={"embeddings": identity.models["filter"]})

    def load(self, device: str | None = None) -> DescribeBackend:
        return Embedder(self.model.load(device))


class Embedder(DescribeBackend):
    def __init__(self, scorer: ScoreBackend) -> None:
        self.scorer, self.runtime, self.views = scorer, scorer.runtime, scorer.views

    def describe(self, batch: Batch) -> list[Description]:
        vectors = self.scorer.embed_images(batch).half().cpu().numpy()
        return [{EMBEDDING: vector} for vector in vectors]
