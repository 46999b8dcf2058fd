"""Which texts a sample has: chats, paths, several fields, lines, and the limits."""

import base64
import gzip
import json

import pytest

from capfilt.errors import UnusableSample, UsageError
from capfilt.readers import fields
from capfilt.settings.reading import ReadSettings
from tests.helpers import jpeg, pairs, read, write, write_tar

A = jpeg(0)
DOG = [(A, ("a dog",))]


def llava(answer):
    return [{"from": "human", "value": "<image>\nSay."}, {"from": "gpt", "value": answer}]


def openai(image_part):
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [image_part, {"type": "text", "text": "Say."}]},
        {"role": "assistant", "content": [{"type": "text", "text": "a dog"}]},
    ]


@pytest.fixture
def rows(tmp_path):
    write(tmp_path / "a.jpg", A)
    return lambda *rows: write(tmp_path / "t.json", json.dumps(rows))


@pytest.fixture
def tar(tmp_path):
    return lambda **files: write_tar(
        tmp_path / "0.tar", [(f"a.{name}", data) for name, data in ({"jpg": A} | files).items()]
    )


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": llava("a dog"), "made by": "some model"},
        {"messages": openai({"type": "image"})},
        {"messages": [{"role": "user", "content": "?"}, {"role": "assistant", "content": "a dog"}]},
        {"texts": [{"user": "Say.", "assistant": "a dog"}]},
        {"text": "<__dj__image>\na dog <|__dj__eoc|>"},
        {"text": "<image>\na dog <|__dj__eoc|>"},
        {"text": "[[human]]: Say.\n<image>\n[[gpt]]: a dog <|__dj__eoc|>"},
        {"text": "<image>\na dog"},
    ],
)
def test_only_the_assistants_words_are_the_text(rows, tar, row):
    assert pairs(rows({"image": "a.jpg"} | row)) == pairs(tar(json=row)) == DOG


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image", "image": "a.jpg"},
        {"type": "image_url", "image_url": {"url": f"data:;base64,{base64.b64encode(A).decode()}"}},
    ],
)
def test_an_image_inside_a_turn(rows, part):
    path = rows({"messages": openai(part)})
    assert pairs(path) == DOG
    assert "base64" not in str(read(path)[0].metadata)


@pytest.mark.parametrize(
    "field",
    ["auto", "conversations", "conversations.1", "conversations.1.value", "conversations.-1.value"],
)
def test_paths_into_a_list(rows, tar, field):
    chats = [{"image": "a.jpg", "conversations": llava(text)} for text in ("a dog", "a pup")]
    assert pairs(tar(json=chats[0]), text_field=field) == DOG
    assert pairs(rows(*chats), text_field=field) == [(A, ("a dog", "a pup"))]


@pytest.mark.parametrize("field", ["conversations.valeu", "conversations.2.value", "none.value"])
def test_a_path_that_matches_nothing(rows, field):
    path = rows({"image": "a.jpg", "conversations": llava("a dog"), "none": []})
    with pytest.raises(UsageError, match=f"no sample has --text-field {field}"):
        read(path, text_field=field)


def test_several_text_fields(tar, rows):
    path = tar(txt="one", json={"caption": "one", "more": ["two", "three"]})
    assert pairs(path, text_field=["json.more", "txt", "caption"]) == [(A, ("two", "three", "one"))]
    assert pairs(path, text_field=["txt", "more"], max_text_length=10) == [
        "text over --max-text-length"
    ]
    path = rows({"image": "a.jpg", "en": "a dog", "fr": "un chien"}, {"image": "a", "fr": "x"})
    assert pairs(path, text_field=["en", "fr"]) == [(A, ("a dog", "un chien")), (A, ("x",))]
    with pytest.raises(UsageError, match="no sample has --text-field de"):
        read(path, text_field=["en", "de"])


def test_split_lines(tar):
    path = tar(txt="a dog \r\n\r\nwet, brown\r\n")
    (whole,), (split,) = read(path), read(path, split_lines=True)
    assert (whole.texts, split.texts) == (("a dog \n\nwet, brown",), ("a dog", "wet, brown"))


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"json": {"captions": ["a"] * 6000}}, "over 500 texts"),
        ({"txt": "a\n" * 501}, "over 500 texts"),
        ({"json": {"captions": ["a"] * 400, "x": "x" * 400_000}}, "pairs would take over 128 MiB"),
        ({"txt": "a\n" * 400, "npy": bytes(400_000)}, "pairs would take over 128 MiB"),
        ({"txt": "a", "json": {"x": "x" * 2**23}}, "metadata over 8 MiB"),
        ({"json": {"text": [""] * 300_000}}, "250,000 values"),
        ({"txt": "a", "json": "[" * 65 + "]" * 65}, "nested over 64 levels"),
        ({"txt": "a", "json": "[" * 100_000}, "nested over 64 levels"),
    ],
)
def test_a_sample_past_a_limit_is_dropped(tar, files, reason):
    assert reason in pairs(tar(**files), split_lines=True)[0]


def test_a_sample_at_the_limits_is_read(tar):
    (sample,) = read(tar(txt="a\n" * 500, json="[" * 64 + "]" * 64), split_lines=True)
    assert (sample.problem, len(sample.texts)) == (None, 500)


def test_the_limits_hold_for_captions_from_a_field(tar):
    (sample,) = read(tar(txt="a", json={"more": ["a"] * 400, "x": "x" * 400_000}))
    with pytest.raises(UnusableSample, match="pairs would take"):
        fields.texts_in(sample, "more", ReadSettings())


def test_a_large_row_costs_its_sample(rows):
    assert "over 8 MiB" in pairs(rows({"image": "a.jpg", "text": "a", "x": "x" * 2**23}))[0]


@pytest.mark.parametrize("depth", [70, 900, 100_000])
def test_a_deep_row_is_named(tmp_path, depth):
    text = '{"image": "a.jpg"}\n{"image": "b.jpg", "x": ' + "[" * depth + "]" * depth + "}"
    with pytest.raises(UsageError, match=r"line 2 of .* nested over 64 levels"):
        read(write(tmp_path / "t.jsonl", text))


def test_a_long_cell_of_many_lines_costs_its_sample(tmp_path):
    write(tmp_path / "a.jpg", A)
    path = write(tmp_path / "t.csv", 'image,text\na.jpg,"\n' + ",x" * 200_000 + '"\n')
    assert pairs(path) == ["text over --max-text-length"]


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("t.csv", lambda: "image" + "".join(f",c{n}" for n in range(5000)) + "\na" * 5000, "lack"),
        (
            "t.jsonl",
            lambda: "".join(f'{{"image": "a", "{n}": 1}}' for n in range(2000)),
            "share few",
        ),
        ("t.csv.gz", lambda: gzip.compress(b"\n" * 2**25), "over 200 times its size"),
    ],
)
def test_a_table_that_would_swell_is_refused(tmp_path, name, make, message):
    with pytest.raises(UsageError, match=message):
        read(write(tmp_path / name, make()))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("yml", "a: &a [x]\ncaption: [*a, *a]"),
        ("yml", "[" * 50_000),
        ("xml", '<!DOCTYPE a [<!ENTITY x "dog">]><caption>&x;</caption>'),
    ],
    ids=["alias", "nesting", "entity"],
)
def test_a_sidecar_that_would_swell_costs_its_sample(tar, name, data):
    assert pairs(tar(**{name: data}), text_field=f"{name}.caption") == [
        f"unreadable {name.upper()}"
    ]
