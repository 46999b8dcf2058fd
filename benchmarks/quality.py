"""What a faster setting costs in quality, beside the defaults.

    python -m benchmarks.quality DATA SETTINGS... [--limit N] [--feature-cache FOLDER]

DATA has `captions` and `swapped` in each sample's JSON. Each of SETTINGS is a JSON object, such as
'{}' or '{"fast": true}', and all are compared with the first.
"""

import argparse
import json
import tempfile
from itertools import islice

import numpy as np
import torch
from torch.nn import functional as F

from capfilt import Captioner, Filter, hub
from capfilt.config import InputSettings, ScoreSettings
from capfilt.evaluate.filter import auc
from capfilt.formats.reading import open_dataset, read_dataset
from capfilt.inference.features import FeatureCache
from capfilt.inference.prefetch import decoded_batches
from capfilt.storage import Location

CAPTIONS_EACH = 5
CAPTION_TOKENS = 40


def token_losses(captioner, images, samples):
    """Of the human captions, after the prompt."""
    prompt = captioner.settings.prompt
    texts = [prompt + text for s in samples for text in s.metadata["captions"][:CAPTIONS_EACH]]
    tokens, mask = captioner.tokenizer.batch(texts, captioner.tokenizer.dec, CAPTION_TOKENS)
    tokens, start = tokens.to(captioner.model.device), len(captioner.rules.prompt)
    logits = captioner.model(tokens, images)[:, start - 1 : -1].float()
    counted = mask[:, start:]
    return F.cross_entropy(logits[counted], tokens[:, start:][counted], reduction="none").tolist()


@torch.inference_mode()
def measure(options, samples, cache):
    """The margins of the true and the swapped texts, [images, 2], and the perplexity."""
    captioner = Captioner.load(**options)
    filter = Filter(hub.find_filter(hub.BUILTIN), ScoreSettings(**options), captioner)
    features = FeatureCache(cache, captioner.model.vision, captioner.checkpoint, captioner.runtime)
    margins, losses = [], []
    for batch in decoded_batches(samples, [features.size], InputSettings().max_pixels, 8):
        features.add(batch)
        images = captioner.model.encode_features(features.load([i.checksum for i in batch]))
        own = [image.sample for image in batch]
        margins += filter.margins(images, [[s.texts[0], s.metadata["swapped"]] for s in own])
        losses += token_losses(captioner, images, own)
    return np.array(margins), np.exp(np.mean(losses))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("settings", nargs="+", type=json.loads)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--feature-cache")
    arguments = parser.parse_args()
    dataset = read_dataset(open_dataset(arguments.data, InputSettings()), InputSettings())
    samples, first = list(islice(dataset, arguments.limit)), None
    with tempfile.TemporaryDirectory() as scratch:
        for options in arguments.settings:
            result = measure(options, samples, Location.of(arguments.feature_cache or scratch))
            (margins, perplexity), first = result, first or result
            print(
                f"{json.dumps(options)}: AUC {auc(*margins.T):.4f}, "
                f"same decisions {((margins >= 0) == (first[0] >= 0)).mean():.1%}, "
                f"perplexity {perplexity:.3f} ({perplexity / first[1] - 1:+.1%})",
                flush=True,
            )


if __name__ == "__main__":
    main()
