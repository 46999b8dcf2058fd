"""`capfilt eval caption`: captions against reference texts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import fmean

import torch

from capfilt.backends.blip.captioner import Captioner
from capfilt.backends.blip.features import Encoder
from capfilt.blip.models import EncodedImages
from capfilt.blip.tokenizer import CAPTION_TOKENS
from capfilt.errors import UsageError
from capfilt.evaluate.testset import TestSet
from capfilt.formats.paths import Inputs
from capfilt.io import hub
from capfilt.io.prefetch import Decoded
from capfilt.progress import Progress
from capfilt.settings.measuring import CaptionEvalSettings

# Near to the PTB tokenizer of the published figures, which needs Java.
WORD = re.compile(r"\w+(?:[-./,]\w+)*|'\w+")


@dataclass(frozen=True)
class CaptionEvaluation:
    images: int
    bleu4: float
    cider: float
    """CIDEr-D. Both are times 100, as papers give them."""
    loss: float
    """The mean cross-entropy of a token of the references."""


def require_scorers() -> None:
    if not find_spec("pycocoevalcap"):
        raise UsageError("BLEU and CIDEr need pycocoevalcap; install capfilt's extra `eval`")


@torch.inference_mode()
def evaluate_captions(
    inputs: Inputs, settings: CaptionEvalSettings, progress: Progress
) -> CaptionEvaluation:
    require_scorers()
    checkpoint, test_set = hub.find_captioner(settings.captioner), TestSet(inputs, settings)
    captioner = Captioner(checkpoint, settings)
    runtime = captioner.runtime
    encoder = Encoder(captioner.model, captioner.backbone, runtime, settings.feature_cache)
    captions: dict[str | None, str] = {}
    references: dict[str | None, list[str]] = {}
    losses: list[float] = []

    def judge(batch: Sequence[Decoded]) -> None:
        encoded = encoder(batch)
        written = captioner.caption_encoded(encoded, [image.checksum for image in batch])
        losses.extend(reference_losses(captioner, encoded, [i.sample.texts for i in batch]))
        for image, [caption] in zip(batch, written, strict=True):
            captions[image.checksum] = caption
            references.setdefault(image.checksum, []).extend(image.sample.texts)

    for batch in test_set.batches("captioning", encoder.size, runtime.batch_size, progress):
        runtime.in_batches(batch, judge)
    bleu4, cider = score(list(captions.values()), list(references.values()))
    return CaptionEvaluation(len(captions), bleu4, cider, fmean(losses))


def reference_losses(
    captioner: Captioner, images: EncodedImages, texts: Sequence[Sequence[str]]
) -> list[float]:
    """Of each token of each image's texts."""
    model, losses = captioner.model, []
    limit = min(CAPTION_TOKENS, model.text.config.max_positions)
    for column in range(max(map(len, texts))):
        row = [own[column] if column < len(own) else "" for own in texts]
        tokens, counted = captioner.tokenizer.captions(row, captioner.settings.prompt, limit)
        counted &= torch.tensor([bool(text) for text in row])[:, None]
        tokens, counted = map(captioner.runtime.upload, (tokens, counted))
        losses += model.token_losses(tokens, counted, images).tolist()
    return losses


def score(captions: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[float, float]:
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider

    def split(texts: Sequence[str]) -> list[str]:
        return [" ".join(WORD.findall(text.lower())) for text in texts]

    wanted = dict(enumerate(map(split, references)))
    written = {number: split([caption]) for number, caption in enumerate(captions)}
    bleu, _ = Bleu(4).compute_score(wanted, written, verbose=0)
    cider, _ = Cider().compute_score(wanted, written)
    return 100 * bleu[3], 100 * float(cider)
