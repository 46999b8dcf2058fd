"""`capfilt eval retrieval`: texts by image (TR) and images by text (IR).

Shapes: I images, T texts.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from capfilt.backends.blip.features import Encoder, FeatureCache
from capfilt.backends.blip.scorer import Filter
from capfilt.blip.models import RetrievalModel
from capfilt.errors import CapfiltError, UsageError
from capfilt.evaluate.testset import TestSet
from capfilt.formats.paths import Inputs
from capfilt.io import hub
from capfilt.io.prefetch import batched
from capfilt.progress import Progress
from capfilt.settings.measuring import RetrievalEvalSettings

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
    inputs: Inputs, settings: RetrievalEvalSettings, progress: Progress
) -> RetrievalEvaluation:
    checkpoint = hub.find_filter(settings.filter)
    if checkpoint.is_adapter:
        raise UsageError(
            f"{checkpoint.name} is an adapter, with no ITC to rank by; give --filter a whole model"
        )
    test_set, filter = TestSet(inputs, settings), Filter(checkpoint, settings)
    model, runtime = filter.model, filter.runtime
    assert isinstance(model, RetrievalModel)
    with tempfile.TemporaryDirectory(prefix="capfilt-") as scratch:
        # Re-ranking needs the features again, and a test set's may not fit in memory.
        encoder = Encoder(model, checkpoint, runtime, settings.feature_cache or scratch)
        embedded: dict[str | None, Tensor] = {}
        owners: list[tuple[str | None, str]] = []
        for batch in test_set.batches("embedding", encoder.size, runtime.batch_size, progress):
            rows = model.embed_images(encoder.features(batch)).cpu()
            embedded |= {image.checksum: row for image, row in zip(batch, rows, strict=True)}
            owners += [(image.checksum, text) for image in batch for text in image.sample.texts]
        checksums, texts = list(embedded), [text for _, text in owners]
        similarity = torch.stack(list(embedded.values())) @ embed_texts(filter, model, texts).T
        if not similarity.isfinite().all():
            raise CapfiltError("the filter's scores are not finite; try --precision fp32")
        top = shortlist(similarity, settings.rerank), shortlist(similarity.T, settings.rerank).T
        assert encoder.cache
        margins = match(filter, encoder.cache, checksums, texts, top[0] | top[1], progress)
    numbers = {checksum: number for number, checksum in enumerate(checksums)}
    truth = torch.arange(len(numbers))[:, None] == torch.tensor([numbers[c] for c, _ in owners])
    by_image, by_text = (reranked(similarity, margins, chosen) for chosen in top)
    return RetrievalEvaluation(
        len(checksums),
        len(texts),
        recalls(by_image, by_text, truth),
        recalls(similarity, similarity, truth),
    )


def embed_texts(filter: Filter, model: RetrievalModel, texts: Sequence[str]) -> Tensor:
    batches = (
        filter.tokenize(own, filter.tokenizer.cls) for own in batched(texts, TEXTS_PER_BATCH)
    )
    return torch.cat([model.embed_texts(model.text.encode(*batch)).cpu() for batch in batches])


def shortlist(similarity: Tensor, size: int) -> Tensor:
    best = similarity.topk(min(size, similarity.shape[1])).indices
    return torch.zeros_like(similarity, dtype=torch.bool).scatter(1, best, True)


def match(
    filter: Filter,
    features: FeatureCache,
    checksums: Sequence[str | None],
    texts: Sequence[str],
    wanted: Tensor,
    progress: Progress,
) -> Tensor:
    """The ITM margins [I, T] of the wanted pairs. Each image is projected just once."""
    margins, counts = torch.zeros(wanted.shape), wanted.sum(1)
    by_length = torch.tensor([len(text) for text in texts]).argsort(stable=True)

    def match_batch(rows: Sequence[int]) -> None:
        images = filter.model.encode_features(features.load([checksums[row] for row in rows]))
        columns = [by_length[wanted[row, by_length]].tolist() for row in rows]
        scored = filter.margins(images, [[texts[column] for column in own] for own in columns])
        for row, own, values in zip(rows, columns, scored, strict=True):
            margins[row, own] = torch.tensor(values)
        progress.advance(len(rows), len(list(chain(*columns))))

    # A batch is padded to its most texts, and to its longest, so like goes with like.
    if rows := [row for row in counts.argsort(stable=True).tolist() if counts[row]]:
        progress.start("re-ranking", len(rows), "pairs")
        filter.runtime.in_batches(rows, match_batch)
    return margins


def reranked(similarity: Tensor, margins: Tensor, chosen: Tensor) -> Tensor:
    """The chosen by ITM plus ITC, above all others by ITC."""
    lift = 3 - margins.min()  # Cosines differ by at most 2.
    return similarity + (margins + lift) * chosen


def recalls(by_image: Tensor, by_text: Tensor, truth: Tensor) -> dict[str, float]:
    """All are [I, T]. A query counts if any of its true answers is within the cut."""
    figures: dict[str, float] = {}
    for name, scores, true in ("TR", by_image, truth), ("IR", by_text.T, truth.T):
        best_true = scores.masked_fill(~true, -torch.inf).amax(1, keepdim=True)
        ahead = ((scores >= best_true) & ~true).sum(1)  # Ties count against it.
        figures |= {f"{name}@{cut}": 100 * (ahead < cut).double().mean().item() for cut in CUTS}
    return figures
