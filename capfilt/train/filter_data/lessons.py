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
    """Texts that are meant to be true and false, alternately."""
    truth: tuple[bool | None, ...]
    """Whether each text is true. None if a text that is meant to be false may be true after all."""


def lesson(example: Example, settings: FilterTuningSettings, seed: str) -> Lesson:
    def styled(caption: str) -> str:
        rng = Random(f"{seed} {caption}")  # Partners must see a text in the same style.
        return restyle(caption, rng) if rng.random() < settings.web_style else caption

    image, (true_text, partner_text) = example
    true_words = words(" ".join(image.texts))
    texts = [styled(true_text), styled(partner_text)]
    claims = {word for word in words(texts[1]) & words(partner_text) if len(word) > 2}
    is_vague = texts[1] != partner_text and claims and claims <= true_words
    truth = [True, None if is_vague else partner_text in image.texts]
    if settings.edits:
        rng = Random(f"{seed} {image.checksum}")
        true = rng.choice(image.texts)
        false = falsify(true, partner_text, true_words, rng)
        if not false or rng.random() < JUNK_SHARE:
            true, false = styled(true), junk(rng)
        texts += [true, false]
        truth += [True, False]
    return Lesson(image.checksum, tuple(texts), tuple(truth))
