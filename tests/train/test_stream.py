from collections import Counter
from itertools import islice
from random import Random

import numpy as np
import pytest
from PIL import Image

import capfilt
from capfilt.train.data import augment
from capfilt.train.data.stream import Cursor, Source, mixed
from capfilt.train.ranks import Ranks
from tests import helpers


def source(shards, ranks=None, opened=None):
    def read(shard):
        (opened if opened is not None else []).append(shard)
        return ((shard, number) for number in range(6))

    return Source(dict.fromkeys(shards, 6), read, 5, "seed", ranks or Ranks())


def pairs(stream, count):
    return [pair for _, pair in islice(stream, count)]


@pytest.mark.parametrize("shards", [1, 3, 20])
@pytest.mark.parametrize("ranks", [1, 2])
def test_each_epoch_has_each_pair_once_in_a_new_order(shards, ranks):
    streams = [source(range(shards), Ranks(rank, ranks)).onward(Cursor()) for rank in range(ranks)]
    first, second = ([p for own in streams for p in pairs(own, 6 * shards // ranks)] for _ in "12")
    assert sorted(first) == sorted(second) == [(s, n) for s in range(shards) for n in range(6)]
    assert sorted(first) != first != second


def test_it_goes_on_from_any_position_and_reads_one_turn_to_get_there():
    opened = []
    sources = [source(range(20), opened=opened), source("ab")]
    whole = list(islice(mixed(sources, [3, 1], (Cursor(), Cursor())), 400))
    assert Counter(isinstance(shard, int) for _, (shard, _) in whole) == {True: 300, False: 100}
    for done in range(0, 399, 7):
        opened.clear()
        onward = mixed(sources, [3, 1], whole[done][0])
        assert next(onward) == whole[done + 1]
        assert len(opened) <= 16
        assert list(islice(onward, 30))[: 398 - done] == whole[done + 2 : done + 32]


def test_our_own_outputs_and_a_trusted_set_are_mixed(
    data, run, models, squares, pretrain, trainers
):
    formats = ["webdataset", "parquet", "folder", "blip-json"]
    capfilt.run(data, run, threshold=0, format=formats, **models)
    inputs = [*(run / format for format in formats[:3]), run / "blip-json/annotations.json"]
    options = {"human": squares, "human_text_field": "json.wrong", "validation_share": 0}
    pretrain("model", inputs, batch_size=4 * 30 + 24, steps=1, **options)
    loader = trainers[0].task.loader
    wanted = [row["text"] for row in helpers.decisions(run)] * 4
    wanted += [f"a {colour} square" for colour in helpers.COLOURS] * 6
    batch = next(loader.training(loader.start))
    assert (sorted(batch.texts), len(set(batch.ids.tolist()))) == (sorted(wanted), 15 + 24)


def test_held_out_and_unreadable_images_are_never_trained_on(tmp_path, pretrain, trainers, caplog):
    bad = [("x.jpg", b"no image"), ("x.txt", "broken"), ("y.jpg", helpers.jpeg(99))]
    members = [*helpers.sample_members(range(10)), *bad, *helpers.sample_members(range(10))]
    pretrain("model", helpers.write_tar(tmp_path / "0.tar", members), validation_share=0.1)
    loader = trainers[0].task.loader
    batches = list(islice(loader.training(loader.start), 20))
    trained, held_out = (
        {i for b in own for i in b.ids.tolist()} for own in (batches, loader.validation())
    )
    assert (len(trained), len(held_out), trained & held_out) == (8, 2, set())
    assert {len(batch.texts) for batch in batches} == {4}
    assert caplog.messages == [
        "left out 1 samples: no text",
        "some samples are left out: unreadable image",
    ]


def test_validation_takes_its_share_of_each_input(data, squares, pretrain, trainers):
    pretrain("model", [data / "00.tar", squares], validation_share=0.2)
    texts = [pair.text for pair in trainers[0].task.loader.held_out.values()]
    assert [text.endswith("square") for text in texts] == [False] + [True] * 4


def test_nothing_readable_is_an_error_and_no_endless_wait(tmp_path, pretrain):
    members = [(f"{key}.{kind}", key) for key in "abc" for kind in ("jpg", "txt")]
    with pytest.raises(capfilt.CapfiltError, match="in a row can't be used: unreadable image"):
        pretrain("model", helpers.write_tar(tmp_path / "0.tar", members))


@pytest.mark.parametrize("size", [(400, 300), (1000, 10), (1, 1), (7, 900)])
def test_crops_stay_inside_and_keep_their_least_share(size):
    for seed in range(200):
        left, top, right, bottom = augment.crop_box(*size, 0.5, Random(seed))
        assert (0 <= left < right <= size[0], 0 <= top < bottom <= size[1]) == (True, True)
        assert (right - left) * (bottom - top) > 0.499 * size[0] * size[1]


def test_augmenting_varies_the_picture_and_keeps_its_hue():
    noise = np.random.default_rng(0).integers(0, 30, (60, 80, 3))
    picture = Image.fromarray((noise + np.array([200, 90, 10])).astype(np.uint8))
    results = [augment.augmented(picture, 32, 0.5, Random(seed)) for seed in range(60)]
    assert len({pixels.tobytes() for pixels in results}) == 60
    for pixels in results:
        red, green, blue = pixels[8:24, 8:24].mean((0, 1))
        assert red > green >= blue
