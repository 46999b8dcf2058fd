"""In a run, a picture's seed is its checksum, so identical pictures have the same of both."""

import pytest

from capfilt import Captioner
from capfilt.backends.base import Batch
from capfilt.backends.encodings import Encodings
from capfilt.io.journal import Journal
from capfilt.io.prefetch import Decoded
from capfilt.io.storage import Location
from capfilt.records import Sample
from tests.helpers import picture
from tests.servers import chat_server


def batch_of(backend, pictures, **shared):
    """`pictures` maps each sample's position in its shard to the number of its picture."""
    images = []
    for position, number in pictures.items():
        sample = Sample(position, f"{position}", None, (), {}, {}, (), None, 0)
        image = picture(number)
        views = {view: view(image) for view in backend.views}
        images.append(Decoded(sample, f"checksum-{number}", *image.size, views))
    return Batch(images, [image.checksum for image in images], **shared)


@pytest.mark.parametrize("kind", ["blip", "transformers"])
def test_a_local_model_samples_the_same_captions_for_them(kind, captioner, family):
    model = captioner if kind == "blip" else family("git")
    options = {"num_captions": 3, "max_new_tokens": 8, "device": "cpu"}
    backend = Captioner.load(model, **options).backend

    def texts(pictures):
        batch = batch_of(backend, pictures, encodings=Encodings(batch_size=4))
        return [[caption.text for caption in captions] for captions in backend.caption(batch)]

    first, copy, other, later_copy = texts({0: 1, 1: 1, 2: 2, 3: 1})
    assert first == copy == later_copy == texts({9: 1})[0]
    assert first != other
    assert len(set(first)) > 1


@pytest.mark.parametrize(
    "layout",
    [[{0: 1, 1: 1, 2: 2}], [{0: 1}, {1: 1, 2: 2}], [{0: 1}, {1: 2}, {2: 1}]],
    ids=["one batch", "neighbouring batches", "batches apart"],
)
def test_a_server_captions_each_and_every_request_is_counted_once(layout, tmp_path):
    def caption_shard(server):
        options = {"api_base": server.url, "prompt": "a", "num_captions": 2}
        backend = Captioner.load("openai:m", **options).backend
        journal = Journal(Location.of(tmp_path), "shard")
        batches = [batch_of(backend, pictures, journal=journal) for pictures in layout]
        for batch in batches:
            backend.announce(batch)
        return [captions for batch in batches for captions in backend.caption(batch)]

    with chat_server() as server:
        written = caption_shard(server)
        assert caption_shard(server) == written  # A second attempt finds them in the journal.
    assert [[caption.text for caption in captions] for captions in written] == [["Of a."] * 2] * 3
    counted = sum(caption.numbers["prompt_tokens"] for captions in written for caption in captions)
    assert (len(server.requests), counted) == (6, 6 * 70)
    assert len({request["seed"] for request in server.requests}) == 4
