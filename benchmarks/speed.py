"""capfilt with its defaults, beside plain transformers doing the same job on the same CPU.

    python -m benchmarks.speed SHARD.tar RUN [--samples 200] [--baseline-samples 48]

The baseline runs half before capfilt and half after, so that a drifting machine favours neither.
capfilt's time includes loading the models and writing the output; the baseline's includes neither.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from itertools import islice
from pathlib import Path

import torch
import transformers

import capfilt
from capfilt import hub, images
from capfilt.config import DEFAULT_CAPTIONER, InputSettings
from capfilt.formats.reading import open_dataset, read_dataset
from capfilt.inference.prefetch import batched
from capfilt.records import Sample
from tests.helpers import write_tar

BATCH_SIZE = 8
PROMPT = "a picture of "
NUCLEUS = {"do_sample": True, "top_p": 0.9, "top_k": 50, "repetition_penalty": 1.1}


class Baseline:
    def __init__(self) -> None:
        folder = hub.find_captioner(DEFAULT_CAPTIONER).folder
        self.processor = transformers.BlipProcessor.from_pretrained(folder)
        self.captioner = transformers.BlipForConditionalGeneration.from_pretrained(folder)
        # The shapes of blip-itm-large-coco, and so its cost, without its download.
        self.filter = transformers.BlipForImageTextRetrieval(self.captioner.config).eval()
        self.filter.vision_model.load_state_dict(self.captioner.vision_model.state_dict())
        self.filter.text_encoder.load_state_dict(self.captioner.text_decoder.bert.state_dict())

    @torch.inference_mode()
    def seconds(self, samples: list[Sample]) -> float:
        started = time.perf_counter()
        for batch in batched(samples, BATCH_SIZE):
            pictures = [images.decode(sample.image) for sample in batch]
            inputs = self.processor(pictures, [PROMPT] * len(batch), return_tensors="pt")
            tokens = self.captioner.generate(**inputs, **NUCLEUS, min_length=10, max_length=30)
            decoded = self.processor.batch_decode(tokens, skip_special_tokens=True)
            captions = [caption.removeprefix(PROMPT) for caption in decoded]
            for texts in (captions, [sample.texts[0] for sample in batch]):
                words = self.processor.tokenizer(
                    texts, padding=True, truncation=True, max_length=35, return_tensors="pt"
                )
                self.filter(words.input_ids, inputs.pixel_values, True, words.attention_mask)
        return time.perf_counter() - started


def print_keep_rates(run: Path, samples: list[Sample]) -> None:
    """Web texts by the `truth` field of their sample, if it has one."""
    seen, kept = Counter(), Counter()
    for row in capfilt.decisions(run):
        truth = samples[row["position"]].metadata.get("truth", "web")
        kind = truth if row["source"] == "web" else row["source"]
        seen[kind] += 1
        kept[kind] += row["kept"]
    for kind, count in seen.items():
        print(f"{kind}: kept {kept[kind]} of {count} ({kept[kind] / count:.0%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shard")
    parser.add_argument("run", type=Path)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--baseline-samples", type=int, default=48)
    arguments = parser.parse_args()
    if arguments.run.exists():
        parser.error("RUN must be new, or capfilt would have nothing to do")

    settings = InputSettings()
    dataset = read_dataset(open_dataset(arguments.shard, settings), settings)
    samples = list(islice((s for s in dataset if s.texts and not s.problem), arguments.samples))
    members = [
        (f"{sample.key}.{name}", data)
        for sample in samples
        for name, data in [
            ("jpg", sample.image),
            ("json", json.dumps(sample.metadata)),
            ("txt", sample.texts[0]),
        ]
    ]
    baseline, compared = Baseline(), samples[: arguments.baseline_samples]
    half = len(compared) // 2

    before = baseline.seconds(compared[:half])
    with tempfile.TemporaryDirectory() as folder:
        shard = write_tar(Path(folder) / Path(arguments.shard).name, members)
        started = time.perf_counter()
        capfilt.run(shard, arguments.run, device="cpu")
        ours = (time.perf_counter() - started) / len(samples)
    after = baseline.seconds(compared[half:])

    theirs = (before + after) / len(compared)
    print(f"transformers: {theirs:.2f} s an image (halves took {before:.0f} s and {after:.0f} s)")
    print(f"capfilt: {ours:.2f} s an image, {theirs / ours:.2f} times as fast")
    print_keep_rates(arguments.run, samples)


if __name__ == "__main__":
    main()
