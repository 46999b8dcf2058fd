"""Runs one backend on the built-in photos, and says how far two devices' answers are apart."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from capfilt.backends.base import LOG_PROBABILITY, MARGIN, Batch, CaptionBackend, ScoreBackend
from capfilt.backends.photos import CAPTIONS, photos
from capfilt.io.prefetch import Decoded
from capfilt.records import SYNTHETIC, WEB, Sample, Text

TIMED_BATCHES = 4


class Answer(NamedTuple):
    """For one image: a caption and its log-probability, or the margins of its texts."""

    caption: str | None
    numbers: list[float]


class Exercise:
    def __init__(self, backend: CaptionBackend | ScoreBackend, samples: int) -> None:
        self.backend, self.runtime = backend, backend.runtime
        blank = Sample(0, "0", None, (), {}, {}, (), None, 0)
        self.images = [
            Decoded(blank, None, *photo.size, {view: view(photo) for view in backend.views})
            for photo in photos()[:samples]
        ]

    def answers(self, count: int | None = None) -> list[Answer]:
        batches = self.runtime.in_batches(range(count or len(self.images)), self.answer)
        return [answer for batch in batches for answer in batch]

    def answer(self, rows: Sequence[int]) -> list[Answer]:
        images = [replace(self.images[row % len(self.images)]) for row in rows]
        if isinstance(self.backend, CaptionBackend):
            captions = self.backend.caption(Batch(images, rows))
            return [Answer(only.text, [only.numbers[LOG_PROBABILITY]]) for (only,) in captions]
        scores = self.backend.score(Batch(images, rows), list(map(texts_of, rows)))
        return [Answer(None, [text[MARGIN] for text in texts]) for texts in scores]

    def rate(self) -> float:
        """Return images a second. Call `answers` first, so that start-up is not timed."""
        count = len(self.images)
        if self.runtime.device.type != "cpu":
            self.answers(self.runtime.batch_size)  # A new shape has a slow first batch.
            count = TIMED_BATCHES * self.runtime.batch_size
        started = time.perf_counter()
        self.answers(count)  # Reading the answers waits for the device.
        return count / (time.perf_counter() - started)


def texts_of(row: int) -> list[Text]:
    """Return a true web text and a wrong caption. The row's number keeps caches from helping."""
    true, wrong = (CAPTIONS[(row + shift) % len(CAPTIONS)] for shift in (0, 1))
    return [Text(WEB, f"{true} {row}"), Text(SYNTHETIC, f"{row} {wrong}")]


def same_captions(found: list[Answer], expected: list[Answer]) -> int | None:
    if expected[0].caption is None:
        return None
    return sum(one.caption == other.caption for one, other in zip(found, expected, strict=True))


def difference(found: list[Answer], expected: list[Answer]) -> float:
    """Return the error relative to the size of the expected numbers, taken as at least 1."""
    ours, theirs = (np.array([answer.numbers for answer in side]) for side in (found, expected))
    if expected[0].caption is None:
        return float(np.abs(ours - theirs).max() / max(1, np.abs(theirs).max()))
    # One near tie can change the rest of a caption, so take the median image and not the worst.
    return float(np.median(np.abs(ours - theirs) / np.maximum(1, np.abs(theirs))))
