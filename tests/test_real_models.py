"""The default weights, which are a 1.9 GB download: `make test-models`."""

import pytest
import torch
import transformers

from capfilt import Captioner, Filter
from capfilt.io import images
from tests.helpers import ROOT, read

pytestmark = pytest.mark.models
SAMPLES = {sample.key: sample for sample in read(ROOT / "data_samples/demo.tar")}


def test_greedy_captions_equal_those_of_transformers():
    pictures = [images.decode(SAMPLES[key].image) for key in ("chelsea", "camera", "coffee")]
    ours = Captioner.load(decoding="greedy", device="cpu")
    processor = transformers.BlipProcessor.from_pretrained(ours.checkpoint.folder)
    reference = transformers.BlipForConditionalGeneration.from_pretrained(ours.checkpoint.folder)
    inputs = processor(pictures, ["a picture of "] * len(pictures), return_tensors="pt")
    with torch.no_grad():
        tokens = reference.generate(**inputs, min_length=10, max_length=30)
    theirs = processor.batch_decode(tokens, skip_special_tokens=True)
    # We differ on purpose in the spaces around punctuation.
    assert [f"a picture of {own[0]}".replace(" ", "") for own in ours.caption(pictures)] == [
        caption.replace(" ", "") for caption in theirs
    ]


def test_the_builtin_filter_tells_two_photos_apart():
    photos = [SAMPLES[key] for key in ("camera", "coffee")]
    texts = [photo.texts[0] for photo in photos]
    scores = Filter.load().score([photo.image for photo in photos], [texts, texts])
    assert [[score > 0.5 for score in own] for own in scores] == [[True, False], [False, True]]
