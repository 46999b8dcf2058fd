"""A user's function as an input."""

from functools import partial

import numpy as np
import pytest

import capfilt
from capfilt.errors import UsageError
from tests import helpers
from tests.helpers import jpeg, pairs, read, write
from tests.own_models import INSTANT, ColourFilter, Colours
from tests.readers.files import TWO_PAIRS, A, B, write_files

SCRIPT = """
import pathlib

def samples():
    for path in sorted(pathlib.Path(__file__).parent.glob("*.bin")):
        yield {"image": path.read_bytes(), "text": f"picture {path.stem}", "key": path.stem}
"""


def numbered(seeds):
    for seed in seeds:
        yield {"image": jpeg(seed), "text": helpers.text(seed)}


def test_paths_bytes_and_pillow_images_with_their_fields(tmp_path):
    def samples():
        yield {"image": write(tmp_path / "a.jpg", A), "text": ["one", "un"], "n": np.float32(2)}
        yield {"image": B, "caption": "two", "mask": b"bytes", "key": 7}
        yield {"image": B, "caption": "deux", "key": 7}
        yield {"image": helpers.picture(2)}
        yield {"image": tmp_path / "gone.jpg", "text": "three"}

    first, second, third, gone = read(samples)
    assert (first.image, first.texts, first.metadata["n"]) == (A, ("one", "un"), 2)
    assert (second.key, second.texts, second.extras) == ("7", ("two", "deux"), {"mask": b"bytes"})
    assert (third.image, gone.problem) == (helpers.encode(helpers.picture(2), "PNG"), "no image")


def test_one_function_twice():
    both = [
        partial(lambda data, text: [{"image": data, "text": text}], d, t) for d, (t,) in TWO_PAIRS
    ]
    assert pairs(both) == TWO_PAIRS


def test_a_resume_gives_only_new_pictures_to_the_models(run):
    class Counting(Colours):
        def caption(self, images):
            seen.extend(images)
            return super().caption(images)

    seen, models = [], {"captioner": Counting(), "filter": ColourFilter()}
    capfilt.run(partial(numbered, range(5)), run, shard_size=2, threshold=0, **models)
    summary = capfilt.run(partial(numbered, range(6, -1, -1)), run, **models)
    assert (summary.samples_kept, len(seen)) == (7, 7)
    with pytest.raises(UsageError, match="--prune"):
        capfilt.run(partial(numbered, range(3)), run, **models)


def test_workers_and_later_commands_need_no_function(tmp_path, run, cli):
    data = write_files(tmp_path / "in", {f"{n}.bin": jpeg(n) for n in range(4)} | {"r.py": SCRIPT})
    flags = [*helpers.flags(INSTANT), "--policy=web", "--threshold=0", "--shard-size=2"]
    assert "with text   4" in cli("inspect", f"{data}/r.py:samples").out
    assert cli("run", f"{data}/r.py:samples", "-o", run, "--workers=2", *flags).status == 0
    (data / "r.py").unlink()
    capfilt.export(run, format="folder", keep_names=True)
    assert (run / "folder/3.txt").read_text() == "picture 3"
    assert (run / "folder/3.jpg").read_bytes() == jpeg(3)


def test_a_file_that_is_named_like_a_reader_is_not_run(tmp_path):
    write_files(tmp_path, {"r.py": "raise SystemExit", "r.py:samples": ""})
    with pytest.raises(UsageError, match="can't read"):
        read(tmp_path / "r.py:samples")


def failing():
    yield {"image": A}
    raise KeyError("title")


@pytest.mark.parametrize(
    ("reader", "message"),
    [
        (failing, "failing failed after 1 samples: KeyError"),
        (lambda: [(A, "one")], "sample 1 .* is no dict with an `image`"),
        (lambda: [{"image": np.zeros(3)}], "is a ndarray"),
        (lambda: [{"image": "http://127.0.0.1/a.jpg"}], "img2dataset"),
        (lambda: [{"image": "gone.jpg"}], "no picture that exists, such as gone.jpg"),
        (lambda: [{"image": data, "key": "k"} for data in (A, B)], "two pictures the key k"),
        (numbered([0]), "give the function, without calling it"),
        ("nowhere.py:samples", "can't load"),
        (f"{__file__}:nothing", "has no function nothing"),
    ],
)
def test_a_faulty_reader_is_named(reader, message):
    with pytest.raises(UsageError, match=message):
        read(reader)
