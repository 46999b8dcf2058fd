import shutil
import zlib

import pytest
from PIL import Image

import capfilt
from tests import helpers

MARKUP = '</bdi><script>document.title="ran"</script><img src=x onerror="alert(1)">{{ 7*7 }} [red]'


@pytest.fixture
def markup():
    return MARKUP


@pytest.fixture
def reported(tmp_path, models):
    """A run with all kinds of fate, and with markup wherever a user's text can be."""
    run, data = tmp_path / "it's <b>run", tmp_path / "data"
    helpers.write_colour_squares(data / "0.tar", 12, seed=2)
    members = [*helpers.sample_members(range(8)), ("broken.jpg", b"no picture")]
    for seed in range(4):
        members += [(f"z{seed}.jpg", helpers.jpeg(50 + seed)), (f"z{seed}.txt", "赤い犬")]
    placeholder = helpers.encode(Image.new("RGB", (30, 30), "grey"))
    for key in ('"><u>a', "b", "c"):
        members += [(f"{key}.jpg", placeholder), (f"{key}.txt", MARKUP + "w" * 200)]
    helpers.write_tar(data / "1.tar", members)
    helpers.write(data / "<i>cut.tar", helpers.tar_bytes(members)[:700])
    capfilt.run(data, run, num_captions=2, trigger="<s>", **models)
    return run


class Wordings:
    name = "three wordings"

    def caption(self, images):
        captions = (
            "a red thing",
            "a flat thing",
            "A big thing stands here. A dog runs past. Rain falls hard.",
        )
        return [captions[image.getpixel((0, 0))[0] % 3] for image in images]


class Arbitrary:
    """Its scores are spread evenly from 0 to 1."""

    name, columns = "arbitrary", ("words",)

    def score(self, images, texts):
        def scores(image, text):
            itm = zlib.crc32(image.tobytes() + text.encode()) % 997 / 997
            return {"itm": itm, "words": len(text.split())}

        return [[scores(image, t) for t in own] for image, own in zip(images, texts, strict=True)]


@pytest.fixture(scope="session")
def first_varied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("varied")
    for shard in range(3):
        members = [*helpers.sample_members(range(shard * 10, shard * 10 + 10))]
        members += [("copy.jpg", helpers.jpeg(0)), ("copy.txt", f"copy number {shard}")]
        members += [("bare.jpg", helpers.jpeg(40 + shard))]
        members += [("z.jpg", helpers.jpeg(50 + shard)), ("z.txt", "赤い犬")]
        members += [("broken.jpg", b"no picture")] * (shard == 0)
        helpers.write_tar(folder / f"data/{shard}.tar", members)
    human = helpers.write_tar(folder / "human.tar", helpers.sample_members(range(60, 63)))
    models = {"captioner": Wordings(), "filter": Arbitrary()}
    capfilt.run(folder / "data", folder / "run", human=human, num_captions=2, **models)
    return folder / "run"


@pytest.fixture
def varied(first_varied, tmp_path):
    """40 samples in three tars, among them copies and three with no text, and 3 trusted ones."""
    return shutil.copytree(first_varied, tmp_path / "varied")
