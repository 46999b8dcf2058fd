"""`capfilt eval retrieval`: texts by image (TR) and images by text (IR).

Shapes: I images, T texts.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import Tensor

from capfilt.backends.base import MARGIN, Batch, ScoreBackend
from capfilt.backends.resolve import NOTHING, Given, Resolver
from capfilt.backends.runtime import require_finite
from capfilt.evaluate.testset import TestSet
from capfilt.io.prefetch import Decoded, batched
from capfilt.progress import Progress
from capfilt.readers.paths import Inputs
from capfilt.records import WEB, Text
from capfilt.settings.measuring import RetrievalEvalSettings
from capfilt.settings.run import BackendSettings

CUTS = (1, 5, 10)
TEXTS_PER_BATCH = 256


@dataclass(frozen=True)
class RetrievalEvaluation:
    images: int
    texts: int
    recall: dict[str, float]
    """`TR@1` to `IR@10`, in percent, after re-ranking."""
    itc_recall: dict[str, float]
    """The same by ITC alone."""


@torch.inference_mode()
def evaluate_retrieval(
    inputs: Inputs, settings: RetrievalEvalSettings, progress: Progress, given: Given = NOTHING
) -> RetrievalEvaluation:
    with tempfile.TemporaryDirectory(prefix="capfilt-") as scratch:
        # Re-ranking needs the features again, and a test set's may not fit in memory.
        cached = settings.changed(feature_cache=settings.feature_cache or scratch)
        spec = Resolver(cached.to(BackendSettings), given).scorer()
        spec.require_embeddings()
        test_set, scorer = TestSet(inputs, settings), spec.load()
        embedded: dict[str | None, tuple[Decoded, Tensor]] = {}
        owners: list[tuple[str | None, str]] = []
        for batch in test_set.batches(
            "embedding", scorer.views, scorer.runtime.batch_size, progress
        ):
            for image, row in zip(batch, scorer.embed_images(Batch(batch)).cpu(), strict=True):
                embedded[image.checksum] = replace(image, views={}), row
                owners += [(image.checksum, text) for text in image.sample.texts]
        checksums, texts = list(embedded), [text for _, text in owners]
        images, vectors = zip(*embedded.values(), strict=True)
        by_text = torch.cat(
            [scorer.embed_texts(some_texts).cpu() for some_texts in batched(texts, TEXTS_PER_BATCH)]
        )
        similarity = require_finite(torch.stack(vectors) @ by_text.T)
        size = settings.rerank if spec.reranks else 0
        top = shortlist(similarity, size), shortlist(similarity.T, size).T
        margins = match(scorer, images, texts, top[0] | top[1], progress)
    numbers = {checksum: number for number, checksum in enumerate(checksums)}
    truth = torch.arange(len(numbers))[:, None] == torch.tensor([numbers[c] for c, _ in owners])
    by_image, by_text = (reranked(similarity, margins, chosen) for chosen in top)
    return RetrievalEvaluation(
        len(checksums),
        len(texts),
        recalls(by_image, by_text, truth),
        recalls(similarity, similarity, truth),
    )


def shortlist(similarity: Tensor, size: int) -> Tensor:
    best = similarity.topk(min(size, similarity.shape[1])).indices
    return torch.zeros_like(similarity, dtype=torch.bool).scatter(1, best, True)


def match(
    scorer: ScoreBackend,
    images: Sequence[Decoded],
    texts: Sequence[str],
    wanted: Tensor,
    progress: Progress,
) -> Tensor:
    """The ITM margins [I, T] of the wanted pairs. The images' features are in the cache."""
    margins, counts = torch.zeros(wanted.shape), wanted.sum(1)
    by_length = torch.tensor([len(text) for text in texts]).argsort(stable=True)

    def match_batch(rows: Sequence[int]) -> None:
        columns = [by_length[wanted[row, by_length]].tolist() for row in rows]
        asked = [[Text(WEB, texts[column]) for column in row_columns] for row_columns in columns]
        scored = scorer.score(Batch([images[row] for row in rows]), asked)
        for row, row_columns, values in zip(rows, columns, scored, strict=True):
            margins[row, row_columns] = torch.tensor([scores[MARGIN] for scores in values])
        progress.advance(len(rows), len(list(chain(*columns))))

    # Sort the images by their number of texts, since a batch is padded to the most.
    if rows := [row for row in counts.argsort(stable=True).tolist() if counts[row]]:
        progress.start("re-ranking", len(rows), "pairs")
        scorer.runtime.in_batches(rows, match_batch)
    return margins


def reranked(similarity: Tensor, margins: Tensor, chosen: Tensor) -> Tensor:
    """Rank the `chosen` pairs by ITM plus ITC, and all others below them, by ITC."""
    lift = 3 - margins.min()  # Cosines differ by at most 2.
    return similarity + (margins + lift) * chosen


def recalls(by_image: Tensor, by_text: Tensor, truth: Tensor) -> dict[str, float]:
    """All are [I, T]. A query counts if any of its true answers is within the cut."""
    figures: dict[str, float] = {}
    for name, scores, true in ("TR", by_image, truth), ("IR", by_text.T, truth.T):
        best_true = scores.masked_fill(~true, -torch.inf).amax(1, keepdim=True)
        ahead = ((scores >= best_true) & ~true).sum(1)  # A tie counts against the query.
        figures |= {f"{name}@{cut}": 100 * (ahead < cut).double().mean().item() for cut in CUTS}
    return figures
