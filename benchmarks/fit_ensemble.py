"""Fits the ensemble's weights, and SigLIP 2's calibration.

    python -m benchmarks.fit_ensemble DATA FOLDER [--feature-cache FOLDER]

It writes FOLDER/ensemble.json, which `--filter FOLDER` takes. docs/filters.md has the method, and
says what DATA holds. No text that it reports on is fitted here.
"""

import argparse
import json
from pathlib import Path
from random import Random

import torch

from capfilt.backends.ensemble.recipe import BIAS, Recipe
from capfilt.backends.resolve import Resolver
from capfilt.evaluate.filter import SWAPPED, TRUE, measure_texts, swap
from capfilt.evaluate.labels import judge_labels
from capfilt.evaluate.testset import TestSet
from capfilt.progress import SILENT
from capfilt.settings.measuring import EvalSettings, LabelEvalSettings
from capfilt.settings.run import BackendSettings
from capfilt.train.ensemble.fitting import excess
from capfilt.train.filter_data.web_text import restyle
from capfilt.train.regression import logistic_regression

LABELS = Path(__file__).parent / "labels/fit.jsonl"
# The built-in model was not trained on this shard.
PHOTOS = "flickr8k/human/00002.tar"
LABELLED = ["wit/dev", "coco/dev", PHOTOS]
TRANSLATED, TRANSLATIONS = "flickr8k/dev/00001.tar", "flickr8k/dev-languages.jsonl"
LANGUAGES = {"chinese": ["zh"], "foreign": ["de", "fr"]}
IMAGES = 300

# A term is a sum of signals, each times a fixed factor, and gets one weight.
COSINE_ALONE = [{"itc": 1}]
# The two models' own logits count equally: SigLIP's is 112 times its cosine. A free fit would trust
# the built-in model too much, since it was trained on photos like these.
ENGLISH_TERMS = [{"itc": 112, "blip_itm": 1}]
CAPTION_TERMS = [
    {"itc": 1},
    {"blip_itm": 1},
    {"log_probability": 1, "prior": 1},
    {"counts": 1},
    {"word_pieces": 1},
]


def true_and_swapped(shard, texts_of, options):
    """Return (signals, whether the text is true) for the true texts and as many swapped ones."""
    settings = EvalSettings(**options, limit=IMAGES)
    photos, spec = TestSet(shard, settings), Resolver(settings.to(BackendSettings)).scorer()
    true = {sample.position: tuple(texts_of(sample)) for sample in photos.samples()}
    measured = measure_texts({TRUE: true, SWAPPED: swap(true, seed=0)}, photos, spec, SILENT)
    return [
        (signals, kind == TRUE)
        for image in measured.values()
        for kind, of_kind in image.items()
        for signals in of_kind
    ]


def english_texts(data, options):
    rng = Random(0)

    def texts_of(sample):
        plain, *others = sample.metadata["captions"][:3]
        return [plain, *(restyle(caption, rng) for caption in others)]

    return true_and_swapped(data / PHOTOS, texts_of, options)


def texts_in(data, languages):
    """A function that gives a sample's captions in those languages."""
    rows = map(json.loads, (data / TRANSLATIONS).read_bytes().splitlines())
    texts = {
        row["source"]: [row[language] for language in languages if row.get(language)]
        for row in rows
    }
    return lambda sample: texts.get(sample.metadata["source"], ())


def translations(data, languages, options):
    texts_of = texts_in(data, languages)
    return true_and_swapped(data / TRANSLATED, texts_of, options | {"filter": "siglip2"})


def captions(data, options):
    settings = LabelEvalSettings(**options, labels=str(LABELS), name_field="json.source")
    judged = judge_labels([data / folder for folder in LABELLED], settings, SILENT)
    return [(one.scores, not one.label.wrong) for one in judged]


def weighed(signals, weights):
    return sum(weight * (signals | {BIAS: 1})[name] for name, weight in weights.items())


def having(examples, terms):
    """Keep the examples that have every signal. Texts taken for another language lack some."""
    return [
        (signals, y)
        for signals, y in examples
        if all(term.keys() <= signals.keys() for term in terms)
    ]


def fit(examples, terms):
    """Fit by logistic regression, so that the margin is the log-odds that a text is right."""
    examples = having(examples, terms)
    inputs = torch.tensor([[weighed(signals, term) for term in terms] for signals, _ in examples])
    labels = torch.tensor([float(is_right) for _, is_right in examples])
    mean, spread = inputs.mean(0), inputs.std(0)
    with_ones = torch.cat([(inputs - mean) / spread, torch.ones(len(inputs), 1)], 1)
    fitted = logistic_regression(with_ones, labels)
    weights, bias = fitted[:-1] / spread, fitted[-1]
    found = {BIAS: bias - weights @ mean}
    for term, weight in zip(terms, weights, strict=True):
        found |= {name: weight * factor for name, factor in term.items()}
    return {name: round(float(weight), 3) for name, weight in found.items()}


def fit_web_text(examples, terms):
    """Fit the weights, and then raise the cut if too many swapped texts would pass."""
    weights = fit(examples, terms)
    swapped = [
        weighed(signals, weights) for signals, is_true in having(examples, terms) if not is_true
    ]
    return weights | {BIAS: round(weights[BIAS] - excess(swapped), 3)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--feature-cache", default="")
    arguments = parser.parse_args()
    options = {"filter": "ensemble", "fast": True, "feature_cache": arguments.feature_cache}
    english = english_texts(arguments.data, options)
    weights = {"english": fit_web_text(english, ENGLISH_TERMS)}
    for kind, languages in LANGUAGES.items():
        weights[kind] = fit_web_text(translations(arguments.data, languages, options), COSINE_ALONE)
    weights["blip"] = fit(captions(arguments.data, options), CAPTION_TERMS)
    Recipe("builtin", "siglip2", weights).save(arguments.folder)
    alone = fit(english, COSINE_ALONE)
    print(f"siglip2 alone: cut {-alone[BIAS] / alone['itc']:.4f}, slope {alone['itc']:.1f}")


if __name__ == "__main__":
    main()
