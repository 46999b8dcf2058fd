import json

import pytest

import capfilt
from capfilt import UsageError
from capfilt.evaluate.labels import CaptionFigures
from tests.helpers import jpeg, write, write_tar

ROWS = [
    ("0000", "a dog", False),
    ("0000", "a big red cat", True),
    ("0001.jpg", "a small blue dog runs", False),
    ("0001.jpg", "a cat, asleep", True),
    ("0002", "dog", True),
]
CSV = "image,caption,wrong\n" + "".join(f'{a},"{b}",{c}\n' for a, b, c in ROWS)
JSONL = "".join(json.dumps({"image": a, "caption": b, "wrong": c}) + "\n" for a, b, c in ROWS)


class ByLength:
    """Passes texts of three words or more, and prefers the longest."""

    name = "by length"

    def score(self, images, texts):
        return [[0.18 * len(text.split()) for text in own] for own in texts]


def evaluate(data, path, content, **options):
    return capfilt.eval_labels(data, labels=write(path, content), filter=ByLength(), **options)


def test_the_figures(data, tmp_path):
    [group] = evaluate(data, tmp_path / "a.jsonl", JSONL).groups.values()
    assert (group.images, group.auc) == (3, pytest.approx(4 / 6))
    assert group.labelled == CaptionFigures(5, 0.6, 3, 9)
    assert group.kept == CaptionFigures(3, pytest.approx(2 / 3), 4, 9)
    assert group.chosen == CaptionFigures(2, 0.5, 4.5, 8)


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n").replace("True", "TRUE"),
        CSV.replace("image,caption,wrong", "Image, Caption, Wrong") + "\n,,\n",
        CSV.replace("True", "yes").replace("False", "no"),
        CSV.replace('",', '";').replace(',"', ';"').replace(",caption,", ";caption;"),
    ],
)
def test_a_spreadsheet_gives_the_same(data, tmp_path, content):
    assert evaluate(data, tmp_path / "a.csv", content) == evaluate(
        data, tmp_path / "a.jsonl", JSONL
    )


def test_groups_are_measured_apart_and_images_found_by_a_field(tmp_path, cli, models):
    data = write_tar(tmp_path / "a.tar", [("x.jpg", jpeg(0)), ("x.json", {"file": "a.png"})])
    labels = write(
        tmp_path / "a.csv", "image,caption,wrong,group\na.png,dog,0,[b]x\na.png,cat,1,y\n"
    )
    arguments = "--labels", labels, "--name-field=json.file", "--filter", models["filter"]
    outcome = cli("eval", "labels", data, *arguments, "--threshold=0")
    assert outcome.status == 0, outcome.err
    assert outcome.out.count("100.0% of 1 images keep a caption") == 2
    assert "[b]x" in outcome.out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,caption,wrong\n0000,a dog,maybe\n", "row 1 of .* has 'maybe'"),
        ("image,caption,wrong\n0000,a dog,no\n0001,a cat,\n", "row 2 of .* has no wrong"),
        ("image,caption,wrong\nother,a dog,no\n", "none of the labelled images, such as other"),
        ("image,caption,wrong\n", "has no rows"),
    ],
)
def test_bad_labels_are_refused(data, tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        evaluate(data, tmp_path / "a.csv", content)


def test_a_name_that_two_images_share_is_refused(tmp_path):
    for name in "ab":
        write_tar(tmp_path / f"data/{name}.tar", [("0000.jpg", jpeg(0)), ("0000.txt", "a dog")])
    with pytest.raises(UsageError, match="two images are named 0000"):
        evaluate(tmp_path / "data", tmp_path / "a.csv", CSV)


def test_images_that_are_missing_are_named(data, tmp_path, caplog):
    evaluate(data, tmp_path / "a.csv", CSV + "gone.jpg,a dog,no\n")
    assert "lacks 1 labelled images, such as gone.jpg" in caplog.text
