"""Run by open_clip's environment: prints one epoch of its training loader, as JSON."""

import json
import sys

import numpy as np
import torch
from open_clip.model_traits import CLIP_TRAITS
from open_clip_train.data import get_wds_dataset
from open_clip_train.params import parse_args


class ByteTokenizer:
    """Can be reversed, so that the test sees the very text that the loader chose."""

    context_length = 400

    def __call__(self, texts):
        rows = [texts] if isinstance(texts, str) else texts
        return torch.tensor([list(row.encode().ljust(self.context_length, b"\0")) for row in rows])


def corner(image):
    return torch.tensor(np.asarray(image)[0, 0])


arguments = parse_args(
    ["--dataset-type=webdataset", "--batch-size=1", "--workers=0", *sys.argv[1:]]
)
arguments.world_size = 1
loader = get_wds_dataset(
    arguments, corner, is_train=True, tokenizer=ByteTokenizer(), model_traits=CLIP_TRAITS
).dataloader
pairs = [
    (batch["image"][0].tolist(), bytes(batch["text"][0].tolist()).rstrip(b"\0").decode())
    for batch in loader
]
print(json.dumps({"num_samples": loader.num_samples, "pairs": pairs}))
