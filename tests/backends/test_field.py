import pytest

import capfilt
from capfilt import UsageError
from capfilt.backends.answers import EMPTY
from tests.helpers import captions, decisions, jpeg, write, write_tar


def shard(tmp_path, *recaptions):
    members = [
        member
        for n, own in enumerate(recaptions)
        for member in (
            (f"{n}.jpg", jpeg(n)),
            (f"{n}.txt", "a dog"),
            (f"{n}.json", {"re": own}),
            (f"{n}.alt.txt", "blue"),
        )
    ]
    return write_tar(tmp_path / "0.tar", members)


def test_the_fields_texts_count_as_synthetic(tmp_path, run, itm, vit_images):
    data = shard(tmp_path, "a cat", ["red", "green"], None, {"a": 1})
    summary = capfilt.run(data, run, caption_field="json.re", filter=itm, threshold=0)
    assert captions(run) == ["a cat", "red", "green", "", ""]
    assert captions(run, "reason")[2:] == [None, EMPTY, "--caption-field holds an object, not text"]
    assert (summary.texts_kept, list(summary.models), sum(vit_images)) == (
        {"web": 4, "synthetic": 3},
        ["filter"],
        4,
    )
    capfilt.run(data, run, caption_field="alt.txt")
    assert captions(run) == ["blue"] * 4


def test_an_edited_caption_is_read_again(tmp_path, run, itm):
    capfilt.run(shard(tmp_path, "a cat", "red"), run, caption_field="re", filter=itm)
    capfilt.run(shard(tmp_path, "a cat", "two big dogs"), run)
    assert captions(run) == ["a cat", "two big dogs"]


def test_a_manifest_with_captions_alone(tmp_path, run, itm):
    write(tmp_path / "a.jpg", jpeg(0))
    manifest = write(tmp_path / "list.csv", "image,caption\na.jpg,a red dog\n")
    with pytest.raises(UsageError, match="set --text-field to another field, or to none"):
        capfilt.run(manifest, run, caption_field="caption", filter=itm)
    capfilt.run(manifest, run, caption_field="caption", text_field="none", filter=itm)
    assert [(row["source"], row["text"]) for row in decisions(run)] == [("synthetic", "a red dog")]


@pytest.mark.parametrize(
    ("field", "message"), [("txt", "but the web text"), ("x", r"found are .*json\.re")]
)
def test_a_wrong_field_is_refused_by_plan(tmp_path, run, field, message):
    with pytest.raises(UsageError, match=message):
        capfilt.plan(shard(tmp_path, "a cat"), run, caption_field=field)
