"""The texts that an adapter filter is shown beside an image, and their truth."""

from random import Random
from typing import NamedTuple

from capfilt.settings.training import FilterTuningSettings
from capfilt.train.filter_data.edits import falsify
from capfilt.train.filter_data.pairing import Example, words
from capfilt.train.filter_data.web_text import junk, restyle

JUNK_SHARE = 0.2


class Lesson(NamedTuple):
    checksum: str
    texts: tuple[str, ...]
    """True and false in turn."""
    truth: tuple[bool | None, ...]
    """None where a text that is meant to be false says only what may be true."""


def lesson(example: Example, settings: FilterTuningSettings, seed: str) -> Lesson:
    def styled(caption: str) -> str:
        rng = Random(f"{seed} {caption}")  # So that partners see a text in the same style.
        return restyle(caption, rng) if rng.random() < settings.web_style else caption

    image, (own, partners) = example
    true_words = words(" ".join(image.texts))
    texts = [styled(own), styled(partners)]
    claims = {word for word in words(texts[1]) & words(partners) if len(word) > 2}
    is_vague = texts[1] != partners and claims and claims <= true_words
    truth = [True, None if is_vague else partners in image.texts]
    if settings.edits:
        rng = Random(f"{seed} {image.checksum}")
        true = rng.choice(image.texts)
        false = falsify(true, partners, true_words, rng)
        if not false or rng.random() < JUNK_SHARE:
            true, false = styled(true), junk(rng)
        texts += [true, false]
        truth += [True, False]
    return Lesson(image.checksum, tuple(texts), tuple(truth))
