"""Pairs images up, so that each one's text serves as the other's wrong text.

Every text is then seen once as right and once as wrong, and nothing can be learnt from it alone.
"""

import math
import random
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

# Partners are sought among this many images, which keeps an epoch's pairing linear in its size.
POOL = 256


class TrainingImage(NamedTuple):
    checksum: str
    texts: tuple[str, ...]


class Example(NamedTuple):
    image: TrainingImage
    texts: tuple[str, str]
    """The image's text, and its partner's."""


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def pair_up(
    images: Sequence[TrainingImage], hard_share: float, rng: random.Random
) -> list[Example]:
    """Return one epoch's examples, with partners adjacent. Of an odd number of images, one is left
    out."""
    shuffled = rng.sample(list(images), len(images))
    pairs = []
    for start in range(0, len(shuffled), POOL):
        pool = shuffled[start : start + POOL]
        texts = [rng.choice(image.texts) for image in pool]
        vectors = tf_idf(texts)
        waiting = list(range(len(pool)))
        while len(waiting) > 1:
            one, other = waiting.pop(), waiting[-1]
            if rng.random() < hard_share:
                other = most_similar(vectors, one, waiting)
            waiting.remove(other)
            pairs.append(
                [
                    Example(pool[one], (texts[one], texts[other])),
                    Example(pool[other], (texts[other], texts[one])),
                ]
            )
    rng.shuffle(pairs)
    return [example for pair in pairs for example in pair]


def tf_idf(texts: Sequence[str]) -> list[dict[str, float]]:
    """Unit vectors, in which rare words weigh most."""
    bags = [sorted(words(text)) for text in texts]
    frequency = Counter(word for bag in bags for word in bag)
    vectors = [{word: math.log(1 + len(bags) / frequency[word]) for word in bag} for bag in bags]
    return [{w: x / math.hypot(*vector.values()) for w, x in vector.items()} for vector in vectors]


def most_similar(vectors: list[dict[str, float]], one: int, candidates: list[int]) -> int:
    def cosine(other: int) -> float:
        return sum(weight * vectors[other].get(word, 0) for word, weight in vectors[one].items())

    return max(candidates, key=cosine)
