"""Whether a filter catches the captioner's own mistakes.

    python -m benchmarks.mistakes DATA [SETTINGS] [--feature-cache FOLDER]

mistakes.jsonl has two sampled captions of the default captioner, at 224 px, for each of 120 COCO
val2017 photos. They were model-labelled against the pictures, before any was scored. A caption is
wrong if it states anything that the picture does not show. DATA has those photos, each with its
file name as `source` in its JSON. SETTINGS is a JSON object, such as '{"image_size": 224}'.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from capfilt.backends.resolve import Resolver
from capfilt.evaluate.filter import auc, score_texts
from capfilt.evaluate.testset import TestSet
from capfilt.progress import SILENT
from capfilt.selection.scores import probability
from capfilt.settings.measuring import EvalSettings
from capfilt.settings.run import BackendSettings

LABELS = Path(__file__).with_suffix(".jsonl")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("settings", nargs="?", type=json.loads, default={})
    parser.add_argument("--feature-cache", default="")
    arguments = parser.parse_args()
    settings = EvalSettings(**arguments.settings, feature_cache=arguments.feature_cache)
    labels, photos = [*map(json.loads, LABELS.open())], TestSet(arguments.data, settings)
    names = {sample.position: sample.metadata["source"] for sample in photos.samples()}
    texts = {
        kind: {
            at: tuple(r["caption"] for r in labels if (r["image"], r["wrong"]) == (name, is_wrong))
            for at, name in names.items()
        }
        for kind, is_wrong in (("right", False), ("wrong", True))
    }
    spec = Resolver(settings.to(BackendSettings)).scorer()
    margins, _ = score_texts(texts, photos, spec, SILENT, "synthetic")
    right, wrong = (probability(margins[kind]) for kind in texts)
    print(f"{len(right)} right, {len(wrong)} wrong, AUC {auc(right, wrong):.3f}")
    for threshold in (0.5, 0.8, 0.9, 0.95):
        rejected = [int(np.sum(own < threshold)) for own in (right, wrong)]
        kept = [len(right) - rejected[0], len(wrong) - rejected[1]]
        print(
            f"at {threshold}: {rejected[1]} of {sum(rejected)} rejected are wrong, "
            f"and {kept[1]} of {sum(kept)} kept"
        )


if __name__ == "__main__":
    main()
