"""A tag as a vector, to be multiplied with pictures' embeddings. It is made once, and stored."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from capfilt.backends.base import ScoreBackend
from capfilt.backends.describers import EmbeddingSpec
from capfilt.errors import UsageError
from capfilt.io.damage import parsed
from capfilt.io.storage import Location
from capfilt.records import fingerprint
from capfilt.rules.scores import Numbers, probability
from capfilt.settings.pictures import EMBEDDINGS
from capfilt.settings.tags import Tag
from capfilt.store.run import Run

FORMAT_VERSION = 1
SLOPE = 100
# With a model whose cosines nobody has measured, a description has to beat this text.
ANY_PICTURE, LEAD = "a photo", 0.015

log = logging.getLogger("capfilt")


class TagVector(NamedTuple):
    vector: NDArray[Any]
    cut: float

    @staticmethod
    def of(tag: Tag, model: ScoreBackend, is_calibrated: bool) -> "TagVector":
        def mean(*texts: str) -> NDArray[Any]:
            return model.embed_texts(texts).mean(0).cpu().numpy()

        vector = mean(*tag.descriptions)
        if not is_calibrated:
            return TagVector(vector - mean(ANY_PICTURE), LEAD)
        return TagVector(vector - mean(*tag.unlike) / 2 if tag.unlike else vector, tag.cut)

    def scores(self, embeddings: NDArray[Any]) -> Numbers:
        return probability(SLOPE * (embeddings.astype(np.float32) @ self.vector - self.cut))


def file_of(run: Run, tag: Tag) -> Location:
    return run.work / "tags" / f"{fingerprint(run.pictures[EMBEDDINGS].fingerprint, tag)}.json"


def stored(run: Run, tag: Tag) -> TagVector | None:
    """None if it is damaged or missing."""

    def parse(saved: dict[str, Any]) -> TagVector | None:
        if saved["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{file_of(run, tag)} was written by a newer capfilt; upgrade")
        vector, cut = saved["vector"], saved["cut"]
        is_whole = saved["checksum"] == fingerprint(vector, cut)
        return TagVector(np.array(vector, np.float32), cut) if is_whole else None

    return parsed(file_of(run, tag), parse)


def unstored(run: Run) -> list[Tag]:
    tags = run.settings.selecting.tagging.tags.values() if EMBEDDINGS in run.pictures else ()
    return [tag for tag in tags if not stored(run, tag)]


def make(run: Run, tags: list[Tag], embedder: EmbeddingSpec) -> None:
    spec = embedder.model
    if not spec.is_calibrated:
        log.warning("tags are untested with %s; look at the scores before you trust 0.5", spec.name)
    # A few texts need no GPU, and the machine that selects may have none.
    model = replace(spec, settings=spec.settings.changed(precision="fp32")).load("cpu")
    for tag in tags:
        made = TagVector.of(tag, model, spec.is_calibrated)
        vector = made.vector.tolist()
        saved = {"format_version": FORMAT_VERSION, "descriptions": tag.descriptions}
        saved |= {"cut": made.cut, "vector": vector, "checksum": fingerprint(vector, made.cut)}
        file_of(run, tag).write_json(saved, indent=None)
