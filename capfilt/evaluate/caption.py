"""`capfilt eval caption`: captions against reference texts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from statistics import fmean

from capfilt.backends.base import Batch
from capfilt.backends.blip.specs import BlipCaptionerSpec
from capfilt.backends.resolve import NOTHING, Given, Resolver
from capfilt.errors import UsageError
from capfilt.evaluate.testset import TestSet
from capfilt.io.prefetch import Decoded
from capfilt.progress import Progress
from capfilt.readers.paths import Inputs
from capfilt.settings.measuring import CaptionEvalSettings
from capfilt.settings.run import BackendSettings

# This approximates the PTB tokenizer of the published figures, which needs Java.
WORD = re.compile(r"\w+(?:[-./,]\w+)*|'\w+")


@dataclass(frozen=True)
class CaptionEvaluation:
    images: int
    bleu4: float
    cider: float
    """CIDEr-D. Both are times 100, as papers give them."""
    loss: float | None
    """The mean cross-entropy of the references' tokens. Only BLIP reports one."""


def require_scorers() -> None:
    if not find_spec("pycocoevalcap"):
        raise UsageError("BLEU and CIDEr need pycocoevalcap; install capfilt's extra `eval`")


def evaluate_captions(
    inputs: Inputs, settings: CaptionEvalSettings, progress: Progress, given: Given = NOTHING
) -> CaptionEvaluation:
    require_scorers()
    spec = Resolver(settings.to(BackendSettings), given).captioner()
    if isinstance(spec, BlipCaptionerSpec):  # BLIP's published figures are by beam search.
        spec = replace(spec, settings=spec.settings.with_defaults(decoding="beam"))
    test_set = TestSet(inputs, settings)
    spec.check_input(test_set.samples())
    captioner = spec.load()
    runtime = captioner.runtime
    captions: dict[str | None, str] = {}
    references: dict[str | None, list[str]] = {}
    losses: list[float] = []

    def judge(images: Sequence[Decoded]) -> None:
        batch = Batch(images, [image.checksum for image in images])
        written = captioner.caption(batch)
        losses.extend(captioner.token_losses(batch, [image.sample.texts for image in images]))
        for image, (caption, *_) in zip(images, written, strict=True):
            captions[image.checksum] = "" if caption.problem else caption.text
            references.setdefault(image.checksum, []).extend(image.sample.texts)

    for images in test_set.batches("captioning", captioner.views, runtime.batch_size, progress):
        runtime.in_batches(images, judge)
    bleu4, cider = score(list(captions.values()), list(references.values()))
    return CaptionEvaluation(len(captions), bleu4, cider, fmean(losses) if losses else None)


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
