"""Fits the ensemble's weights, and SigLIP 2's calibration.

    python -m benchmarks.fit_ensemble DATA FOLDER [--feature-cache FOLDER]

It writes FOLDER/ensemble.json, which `--filter FOLDER` takes. docs/filters.md has the method, and
says what DATA holds. Nothing that the docs report on is fitted here.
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
from capfilt.train.filter_data.web_text import restyle
from capfilt.train.tasks.likelihood_weights import logistic_regression

LABELS = Path(__file__).parent / "labels/fit.jsonl"
# The built-in model was not trained on this shard.
PHOTOS = "flickr8k/human/00002.tar"
LABELLED = ["wit/dev", "coco/dev", PHOTOS]
TRANSLATED, TRANSLATIONS = "flickr8k/dev/00001.tar", "flickr8k/dev-languages.jsonl"
LANGUAGES = {"chinese": ["zh"], "foreign": ["de", "fr"]}
IMAGES = 300
MOST_SWAPPED_KEPT = 0.05

# The signals of a term share one weight.
ENGLISH_TERMS = [["itc"], ["blip_itm"]]
COSINE_ALONE = [["itc"]]
CAPTION_TERMS = [["itc"], ["blip_itm"], ["log_probability", "prior"], ["counts"], ["word_pieces"]]


def true_and_swapped(shard, texts_of, options):
    """(signals, whether the text is true), for as many swapped texts as true ones."""
    settings = EvalSettings(**options, limit=IMAGES)
    photos, spec = TestSet(shard, settings), Resolver(settings.to(BackendSettings)).scorer()
    true = {sample.position: tuple(texts_of(sample)) for sample in photos.samples()}
    measured = measure_texts({TRUE: true, SWAPPED: swap(true, seed=0)}, photos, spec, SILENT)
    return [
        (signals, kind == TRUE)
        for image in measured.values()
        for kind, own in image.items()
        for signals in own
    ]


def english_texts(data, options):
    rng = Random(0)

    def texts_of(sample):
        plain, *others = sample.metadata["captions"][:3]
        return [plain, *(restyle(caption, rng) for caption in others)]

    return true_and_swapped(data / PHOTOS, texts_of, options)


def translations(data, languages, options):
    rows = map(json.loads, (data / TRANSLATIONS).read_bytes().splitlines())
    texts = {row["source"]: [row[own] for own in languages if row.get(own)] for row in rows}
    return true_and_swapped(
        data / TRANSLATED,
        lambda sample: texts.get(sample.metadata["source"], ()),
        options | {"filter": "siglip2"},
    )


def captions(data, options):
    settings = LabelEvalSettings(**options, labels=str(LABELS), name_field="json.source")
    judged = judge_labels([data / own for own in LABELLED], settings, SILENT)
    return [(one.scores, not one.label.wrong) for one in judged]


def fit(examples, terms):
    """By logistic regression, so that the margin is the log-odds of a text's being right."""
    usable = [(own, is_right) for own, is_right in examples if set(sum(terms, [])) <= set(own)]
    inputs = torch.tensor(
        [[sum(own[name] for name in term) for term in terms] for own, _ in usable]
    )
    mean, spread = inputs.mean(0), inputs.std(0)
    labels = torch.tensor([float(is_right) for _, is_right in usable])
    with_ones = torch.cat([(inputs - mean) / spread, torch.ones(len(inputs), 1)], 1)
    fitted = logistic_regression(with_ones, labels)
    weights, bias = fitted[:-1] / spread, fitted[-1]
    found = {BIAS: bias - weights @ mean}
    found |= {name: weight for term, weight in zip(terms, weights, strict=True) for name in term}
    return {name: round(float(weight), 3) for name, weight in found.items()}


def fit_web_text(examples, terms):
    """With the cut raised, if too many swapped texts would pass."""
    weights = fit(examples, terms)
    swapped = [
        sum(weight * (own | {BIAS: 1})[name] for name, weight in weights.items())
        for own, is_true in examples
        if not is_true and weights.keys() - {BIAS} <= own.keys()
    ]
    excess = max(0, float(torch.tensor(swapped).quantile(1 - MOST_SWAPPED_KEPT)))
    return weights | {BIAS: round(weights[BIAS] - excess, 3)}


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
