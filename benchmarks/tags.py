"""The table of docs/images.md: how many pictures each tag finds, and how many it accuses wrongly.

    python -m benchmarks.tags DATA [--half choose] [--cache FOLDER]

docs/filters.md says what DATA holds. The descriptions and cuts were chosen on one half, and the
figures are those of the other. The DejaVu fonts must be installed.
"""

import argparse
import random
import re
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks import tag_pictures as drawn
from capfilt.backends.resolve import Resolver
from capfilt.evaluate.filter import auc
from capfilt.io import images
from capfilt.io.prefetch import batched
from capfilt.pipeline.tag_vectors import TagVector
from capfilt.readers.reading import open_dataset, read_dataset
from capfilt.settings.reading import InputSettings
from capfilt.settings.run import BackendSettings
from capfilt.settings.tags import SHIPPED_TAGS, Tag

HALVES = {
    "choose": {"coco/train": (0, 200), "flickr8k/human": (0, 80), "wit/dev": (0, 60)},
    "report": {"coco/dev": (0, 120), "flickr8k/dev": (0, 160), "wit/dev": (60, 120)},
}
EACH = 40
REAL = ["coco", "flickr8k", "wit"]
# A user's own descriptions. Each is true of the drawn pictures of some kind,
OF_KINDS = {
    "an image with a watermark": "watermark",
    "a black and white photo": "grey",
}
# or of the real ones of which most captions have these words. The doubtful are left out.
OF_WORDS = {
    "a photo of a dog": r"\b(dogs?|pupp)",
    "a child": r"\b(child|boy|girl|kid|toddler|baby)",
    "snow": r"\b(snow|ski)",
    "a photo of food": r"\b(food|pizza|sandwich|cake|plate)",
}


def pictures(data, name):
    """Each with its kind and, for a real one, all that people wrote of it."""
    half, rng, settings = list(HALVES).index(name), random.Random(name), InputSettings()
    photos, texts = [], []
    for folder, span in HALVES[name].items():
        for sample in islice(read_dataset(open_dataset(data / folder, settings), settings), *span):
            photo = images.decode(sample.image)
            yield photo, folder.split("/")[0], "\n".join(sample.metadata["captions"])
            if folder.startswith("coco"):
                photos.append(photo)
                texts.append(sample.texts[0])
    for number in range(EACH):
        for style in drawn.WATERMARKS:
            yield drawn.watermarked(rng.choice(photos), style, rng, half), f"watermark, {style}", ""
        style = drawn.SCREENS[number % len(drawn.SCREENS)]
        yield drawn.screenshot(style, photos, texts, rng, half), "screenshot", ""
        yield drawn.placeholder(rng, half), "placeholder", ""
        yield rng.choice(photos).convert("L").convert("RGB"), "grey", ""
    for _ in range(EACH):
        yield drawn.logo(texts, rng, half), "logo", ""


def embedded(data, half, model, cache):
    if not (file := cache / f"tags-{half}.npz").exists():
        vectors, kinds, captions = [], [], []
        for batch in batched(pictures(data, half), 12):
            saved = [images.encoded(picture, "JPEG", quality=90) for picture, _, _ in batch]
            vectors += model.embed_prepared([model.prepare(images.decode(own)) for own in saved])
            kinds += [kind for _, kind, _ in batch]
            captions += [written for _, _, written in batch]
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(file, vectors=np.stack(vectors).astype(np.float16), kinds=kinds, captions=captions)
    return np.load(file)


def share_with(pattern, captions):
    return np.mean(
        [bool(re.search(pattern, line)) for line in captions.lower().splitlines() or [""]]
    )


def report(name, scores, true, false):
    found, accused = (f"{(scores[own] > 0.5).sum()} of {own.sum()}" for own in (true, false))
    print(f"{name:30}{found:>12}{accused:>12}{auc(scores[true], scores[false]):8.3f}")


def main(data, half, cache):
    spec = Resolver(BackendSettings.build({"filter": "siglip2", "precision": "bf16"})).scorer()
    stored = embedded(data, half, spec.load(), cache)
    # As a run does it.
    reader = Resolver(spec.settings.changed(precision="fp32")).scorer().load("cpu")
    kinds, real = stored["kinds"], np.isin(stored["kinds"], REAL)

    def scores(tag):
        return TagVector.of(tag, reader, spec.is_calibrated).scores(stored["vectors"])

    print(f"{'':30}{'found':>12}{'wrongly':>12}{'AUC':>8}")
    for name, tag in SHIPPED_TAGS.items():
        report(name, own := scores(tag), np.char.startswith(kinds, name), real)
        print(
            "   ", {str(kind): int((own[kinds == kind] > 0.5).sum()) for kind in np.unique(kinds)}
        )
    for description, kind in OF_KINDS.items():
        report(description, scores(Tag((description,))), np.char.startswith(kinds, kind), real)
    for description, pattern in OF_WORDS.items():
        shares = np.array([share_with(pattern, own) for own in stored["captions"]])
        report(description, scores(Tag((description,))), shares > 0.5, real & (shares == 0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--half", choices=HALVES, default="report")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/capfilt/benchmarks")
    main(**vars(parser.parse_args()))
