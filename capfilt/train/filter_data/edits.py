"""Makes a true caption false by a small change, as a captioner's own mistakes are."""

import re
from collections.abc import Container
from random import Random

from capfilt.train.filter_data.web_text import phrases

# The choices on one line exclude each other. Words joined by a slash may mean the same.
RIVALS = """
red/maroon/pink blue green yellow/gold/orange purple black/dark white brown/tan gray/grey/silver
two/couple three four five six
man/guy/boy/male/men/boys/he/his woman/lady/girl/female/women/girls/she/her
men/guys/boys women/ladies/girls
dog/puppy cat/kitten horse/pony cow/bull sheep/goat bird/duck bear elephant giraffe zebra
dogs/puppies cats horses cows birds elephants giraffes zebras
car/truck/van bus train/tram boat/kayak/canoe plane/airplane/jet bike/bicycle motorcycle/motorbike
ball/toy frisbee/disc stick/branch kite umbrella bottle/cup book phone/cellphone camera guitar
skateboard surfboard snowboard skis scooter
hat/cap/helmet scarf glasses/sunglasses/goggles backpack/bag tie
shirt/top/sweater/jersey/jacket/coat dress/skirt swimsuit/bikini
beach/sand/shore snow/ice grass/field/lawn/yard/park street/road/sidewalk forest/woods kitchen
water/ocean/lake/river/pool/waves mud/dirt snow leaves
table/desk/counter bed couch/sofa/chair/bench toilet floor/ground
pizza sandwich/burger cake/donut salad/broccoli/vegetables banana/bananas apple/apples
laptop/computer television/tv clock mirror window vase refrigerator/fridge sink oven/stove
baseball soccer/football tennis basketball hockey
sitting/seated standing running/walking lying/laying/sleeping jumping/leaping swimming
sits stands runs/walks lies/lays/sleeps jumps/leaps swims
large/big/huge small/little/tiny
young/little old/elderly/older
indoors/inside outdoors/outside
over/above under/below/beneath
smiling/laughing crying
"""
LINES = [[choice.split("/") for choice in line.split()] for line in RIVALS.strip().splitlines()]


def falsify(caption: str, other: str, true_words: Container[str], rng: Random) -> str | None:
    """Exchange one word, or add an ending from the `other` caption. Neither brings in any of
    `true_words`, the words of the image's true texts."""
    caption, other = (" ".join(text.lower().rstrip(". ").split()) for text in (caption, other))
    exchanged = exchange_a_word(caption, true_words, rng)
    spliced = splice(caption, other, true_words, rng)
    return (exchanged or spliced) if rng.random() < 0.6 else (spliced or exchanged)


def exchange_a_word(caption: str, true_words: Container[str], rng: Random) -> str | None:
    options = []
    for word in dict.fromkeys(re.findall(r"\w+", caption)):
        for line in LINES:
            false = [choice[0] for choice in line if not any(w in true_words for w in choice)]
            if false and any(word in choice for choice in line):
                options.append((word, rng.choice(false)))
    if not options:
        return None
    word, rival = rng.choice(options)
    article = "an " if rival[0] in "aeiou" else "a "
    return re.sub(
        rf"\b(an? )?{word}\b", lambda m: (article if m[1] else "") + rival, caption, count=1
    )


def splice(caption: str, other: str, true_words: Container[str], rng: Random) -> str | None:
    def adds_a_claim(phrase: str) -> bool:
        content_words = [word for word in re.findall(r"\w+", phrase)[1:] if len(word) > 3]
        is_predicate = phrase.startswith(("is ", "are ", "that "))
        return (
            bool(content_words)
            and not is_predicate
            and not any(word in true_words for word in content_words)
        )

    if not (endings := list(filter(adds_a_claim, phrases(other)[1:]))):
        return None
    kept = phrases(caption)
    return " ".join([*kept[: rng.randint(max(1, len(kept) - 1), len(kept))], rng.choice(endings)])
