"""Tables as other tools write them."""

import base64
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from capfilt.errors import UsageError
from capfilt.io.storage import Location
from capfilt.readers import fields, manifest
from capfilt.settings.reading import InputSettings
from tests.helpers import encode, jpeg, pairs, picture, read, write

A, B = jpeg(0), jpeg(1)
BOTH = [(A, ("a dog",)), (B, ("a cat",))]
ROWS = [{"image": "a.jpg", "text": "a dog"}, {"image": "b.jpg", "text": "a cat"}]
BASE64 = base64.b64encode(A).decode()


@pytest.fixture
def table(tmp_path):
    write(tmp_path / "a.jpg", A)
    write(tmp_path / "b.jpg", B)
    return lambda name, data: write(
        tmp_path / name, data if isinstance(data, str | bytes) else json.dumps(data)
    )


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def short(value):
    return ascii(value)[:50]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "filepath\ttitle\na.jpg\ta dog\nb.jpg\ta cat\n"),
        ("t.csv", "image_name| comment_number| comment\na.jpg| 0| a dog\nb.jpg| 0| a cat\n"),
        ("t.tab", "image\tcaption\na.jpg\ta dog\nb.jpg\ta cat\n"),
        ("t.csv", ",Photo Name,Caption\n0,a.jpg,a dog\n1,b.jpg,a cat\n"),
        ("t.csv", "image_id,caption\na,a dog\nb,a cat\n"),
        ("t.csv", "image,caption\na.jpg,a dog\nimage,caption\nb.jpg,a cat\n"),
        ("t.csv", "a.jpg,a dog\nb.jpg,a cat\n"),
        ("t.csv", "a.jpg|a dog\nb.jpg|a cat\n"),
        ("t.csv", "Our pets\na.jpg;a dog\nb.jpg;a cat\n"),
        ("t.tsv", "a.jpg#0\ta dog\nb.jpg#0\ta cat\n"),
        ("t.tsv", "a dog\ta.jpg\t0.3\na cat\tb.jpg\t0.2\n"),
        ("t.csv", "images,captions\n['a.jpg'],['a dog']\n['b.jpg'],['a cat']\n"),
        ("t.tsv", "image\ttext\n{'bytes': None, 'path': 'a.jpg'}\ta dog\n{'path': 'b.jpg'}\ta cat"),
        ("t.csv.gz", gzip.compress(b"image,caption\na.jpg,a dog\nb.jpg,a cat\n", mtime=0)),
        ("t.jsonl.gz", gzip.compress(lines(*ROWS).encode(), mtime=0)),
        ("t.json", lines(*ROWS)),
        ("t.jsonl", json.dumps(ROWS, indent=2)),
        ("t.jsonl", "".join(json.dumps(row, indent=2) for row in ROWS)),
        ("t.jsonl", lines(ROWS[:1], ROWS[1:])),
        ("t.jsonl", lines({"a.jpg": "a dog"}, {"b.jpg": "a cat"})),
    ],
    ids=short,
)
def test_separators_names_and_suffixes(table, name, text):
    assert pairs(table(name, text)) == BOTH


@pytest.mark.parametrize(
    "document",
    [
        {"a.jpg": "a dog", "b.jpg": ["a cat"]},
        {"a": "a dog", "b": "a cat"},
        {"a.jpg": {"caption": "a dog"}, "b.jpg": {"caption": "a cat"}},
        {
            "a": {"caption": "a dog", "tags": "x"},
            "b": {"tags": "a cat", "train_resolution": [8, 8]},
        },
        {"a.jpg": [{"caption": "a dog"}], "b.jpg": [{"caption": "a cat"}]},
        {"captions": {"a.jpg": "a dog", "b.jpg": "a cat"}},
        {"data": ROWS},
        {"version": 1, "licenses": [{"name": "CC0"}], "annotations": ROWS},
        {"images": ROWS},
        {"train": ROWS[:1], "val": ROWS[1:]},
        {
            "annotations": [
                {"image_id": "a", "caption": "a dog"},
                {"image_id": "b", "caption": "a cat"},
            ]
        },
        {"image": ["a.jpg", "b.jpg"], "text": ["a dog", "a cat"]},
        # pandas' orients: columns, index, split (with the images as its index too), table, values.
        {"image": {"0": "a.jpg", "1": "b.jpg"}, "text": {"0": "a dog", "1": "a cat"}},
        dict(enumerate(ROWS)),
        {
            "columns": ["image", "text"],
            "index": [0, 1],
            "data": [["a.jpg", "a dog"], ["b.jpg", "a cat"]],
        },
        {"columns": ["text"], "index": ["a.jpg", "b.jpg"], "data": [["a dog"], ["a cat"]]},
        {"schema": {"fields": [{"name": "image"}]}, "data": ROWS},
        [["a.jpg", "a dog"], ["b.jpg", "a cat"]],
    ],
    ids=short,
)
def test_json_shapes(table, document):
    assert pairs(table("t.json", document)) == BOTH


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
@pytest.mark.parametrize(
    "cell",
    [
        ["a.jpg"],
        {"path": "a.jpg", "bytes": None},
        [{"path": "a.jpg"}],
        "a",
        BASE64,
        base64.encodebytes(A).decode(),
        base64.urlsafe_b64encode(A).decode().rstrip("="),
        f"data:image/jpeg;base64,{BASE64}",
        {"bytes": BASE64, "path": "gone.jpg"},
    ],
    ids=short,
)
def test_ways_to_hold_an_image(table, name, cell):
    (sample,) = read(table(name, {"images": cell, "text": "a dog"}))
    assert (sample.image, sample.texts, sample.metadata) == (A, ("a dog",), {"text": "a dog"})


def test_a_wrapper_of_one_row(table):
    assert pairs(table("t.json", {"images": ROWS[:1]})) == BOTH[:1]


def test_a_list_of_names_has_no_texts(table):
    table("b's cat.jpg", B)
    assert pairs(table("t.csv", "a.jpg\nb's cat.jpg\n")) == [(A, ()), (B, ())]


def test_a_point_among_decimal_commas_is_in_doubt(table, caplog):
    read(table("t.csv", "image;text;score;width\na.jpg;a dog;0.31;1.024\n"))
    assert "width" not in caplog.text
    read(table("t.csv", "image;text;score;width\na.jpg;a dog;0,31;1.024\n"))
    assert "may be 1024 or 1.024, and rules take it for 1.024" in caplog.text


def test_a_file_url(table):
    image = table("é b.jpg", A)
    assert pairs(table("t.csv", f"image,text\n{image.as_uri()},a dog\n")) == BOTH[:1]


def test_base64_in_other_tables(table, tmp_path):
    png = encode(picture(0), "PNG")
    row = {"image": base64.b64encode(png).decode(), "text": "a dog"}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "t.parquet")
    assert pairs(tmp_path / "t.parquet") == [(png, ("a dog",))]
    headerless = table("t.tsv", f"1\t{BASE64}\ta dog\n2\t{BASE64}\ta pup\n")
    assert pairs(headerless) == [(A, ("a dog", "a pup"))]
    assert pairs(headerless, max_member_bytes=10) == [fields.TOO_LARGE]


def test_a_list_of_several_images_costs_its_row(table):
    several = {"images": ["b.jpg", "a.jpg"], "text": "a cat"}
    path = table("t.jsonl", lines({"images": ["a.jpg"], "text": "a dog"}, several))
    assert pairs(path) == [BOTH[0], "the image field is a list of several images"]
    assert pairs(path, image_field="images.0") == BOTH
    with pytest.raises(UsageError, match=r"list of several images.*--image-field images\.0"):
        read(table("u.jsonl", several))


def test_absolute_paths_from_another_machine(table, tmp_path):
    path = table("t.csv", "filepath,title\n/gone/set/a.jpg,a dog\nD:\\set\\b.jpg,a cat\n")
    assert pairs(path, image_root=tmp_path) == BOTH


def test_the_folder_of_the_images_is_suggested(tmp_path):
    write(tmp_path / "Images/a.jpg", A)
    with pytest.raises(UsageError, match=r"--image-root .* to .*/Images$"):
        read(write(tmp_path / "t.csv", "image,caption\na.jpg,a dog\n"))


def test_a_name_that_fits_two_pictures_is_refused(table):
    table("a.png", A)
    with pytest.raises(UsageError, match=r"may be a\.jpg or a\.png"):
        read(table("t.json", {"a": "a dog"}))


@pytest.mark.parametrize("header", ["image\ttext\n", ""])
@pytest.mark.parametrize("texts", [('"Big" dog', "a cat"), ('"Big dog', 'vinyl 12"'), ('"a', "b")])
def test_a_tsv_that_quotes_nothing(table, header, texts):
    path = table("t.tsv", f"{header}a.jpg\t{texts[0]}\nb.jpg\t{texts[1]}\n")
    assert pairs(path) == [(A, texts[:1]), (B, texts[1:])]


def test_a_row_of_no_header_is_not_taken_for_one(table):
    path = table("t.tsv", "a.jpg\ta dog, wet; cold\nb.jpg\timage\n")
    assert pairs(path) == [(A, ("a dog, wet; cold",)), (B, ("image",))]


@pytest.mark.parametrize(
    "cell", ["""['one', "it's two"]""", """['one'\n "it's two"]""", """["one", "it's two"]"""]
)
def test_a_list_printed_into_a_cell(table, cell):
    path = table("t.csv", 'image,captions\na.jpg,"{}"\n'.format(cell.replace('"', '""')))
    assert pairs(path) == [(A, ("one", "it's two"))]


def test_a_caption_that_only_looks_like_a_list(table):
    path = table("t.csv", "image,caption\na.jpg,['new']\nb.jpg,a cat\n")
    assert pairs(path)[0] == (A, ("['new']",))


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (("0,31", "-2,5"), [0.31, -2.5]),
        (("0,312", "3,1E-05"), [0.312, 3.1e-05]),
        (("5,123", "5,12"), [5.123, 5.12]),
        (("1.024", "1.234,5"), [1024, 1234.5]),
        (("1,024", "1,234,567"), [1024, 1234567]),
        (("1\xa0024", "\N{MINUS SIGN}3"), [1024, -3]),
        (("0\N{FULLWIDTH FULL STOP}5", "1"), [0.5, 1]),
        (("5.123", "6"), [5.123, 6]),
        (("1,024", "640"), [None, 640]),
    ],
)
def test_decimal_commas(table, caplog, cells, numbers):
    path = table("t.csv", "image;text;score\na.jpg;1,500;{}\nb.jpg;a cat;{}\n".format(*cells))
    samples = read(path)
    assert [fields.numeric_fields(sample).get("score") for sample in samples] == numbers
    assert samples[0].texts == ("1,500",)
    assert ("column score" in caplog.text and "1.024 or 1024" in caplog.text) == (None in numbers)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        (
            "t.tsv",
            "a dog , wet\thttp://127.0.0.1/1,2.jpg\na cat\thttp://127.0.0.1/2\n",
            "img2dataset",
        ),
        ("t.tsv", "image\thttp://127.0.0.1/1.jpg\n", "img2dataset"),
        ("t.csv", "image_id,url,caption\n1,http://127.0.0.1/1,a dog\n", "img2dataset"),
        ("t.csv", "image_name,url,caption\nc.jpg,http://127.0.0.1/1,a dog\n", "img2dataset"),
        ("t.json", [{"images": [{"url": "http://127.0.0.1/1"}], "text": "a"}], "img2dataset"),
        ("t.json", {"http://127.0.0.1/1.jpg": "a dog"}, "img2dataset"),
        ("t.csv", "image,text\ns3://bucket/a.jpg,a dog\n", "by URL.*--image-root"),
        ("t.csv", "image,title,note\na.jpg,A dog,Wet and cold\n", "--text-field note"),
        ("t.csv", "a.jpg,a dog,un chien\n", "(?s)--text-field column_2.*--text-field column_3"),
        ("t.csv", "a.jpg,a dog\nb.jpg,a cat, wet\n", "line 2 of .* must be in quotes"),
        ("t.tsv", 'image\ttext\na.jpg\t"a ""big"" dog"\nb.jpg\t"a" cat\n', "line 3 of"),
        ("t.json", {"images": [{"id": 1}], "annotations": [{"id": 1}]}, "no 'image_id'"),
        ("t.json", [ROWS[0], 3], "row 2 of .* is 3"),
        ("t.json", [], "no rows"),
        ("t.csv.gz", gzip.compress(b"image\na.jpg\n", mtime=0)[:-9], "cut or corrupt"),
    ],
    ids=short,
)
def test_the_cause_is_named(table, name, data, message):
    with pytest.raises(UsageError, match=message):
        read(table(name, data))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("t.json", [{"image": {"bytes": list(A)}, "text": "a dog"}]),
        ("t.json", [{"image": list(A), "text": "a dog"}]),
        ("t.json", [{"image": str(A), "text": "a dog"}]),
        ("t.json", [{"image": str({"bytes": A}), "text": "a dog"}]),
        ("t.json", [{"image": "data:image/svg+xml," + "<g/>" * 200, "text": "a dog"}]),
        ("t.json", [{"image": "x" * 3000 + "/a.jpg", "text": "a dog"}]),
        ("t.json", [{"x" * 3000: 1} | {f"field {n}": 1 for n in range(1000)}]),
        ("t.json", [ROWS[0], BASE64]),
        ("t.csv", "x" * 100_000),
    ],
    ids=short,
)
def test_no_message_prints_a_whole_cell(table, name, data):
    path = table(name, data)
    with pytest.raises(UsageError) as error:
        read(path)
    message = str(error.value).replace(str(path.parent), "")
    assert len(message) < 500
    assert "xff" not in message


@pytest.mark.parametrize(
    ("data", "is_table"),
    [
        ("image,caption\na.jpg,a dog\nb.jpg,a cat\n", True),
        ("\ufeffimage,caption\ra,a dog\rb,a cat\r", True),
        ("a.jpg#0\ta dog\nb.jpg#0\ta cat\n", True),
        (gzip.compress(b"a.jpg,a dog\nb.jpg,a cat\n", mtime=0), True),
        (lines(*ROWS), True),
        ({"a": {"caption": "a dog"}, "b": {"caption": "a cat"}}, True),
        ("a dog, wet\nimage, of a cat\n", False),
        ("IMG_0001.jpg", False),
        ("a.jpg\nb.jpg\n", False),
        ("Thanks to all.\nSee, above all, a.jpg\nIt is the best.\nBye.\n", False),
        ("a dog\thttp://127.0.0.1/a.jpg\n", False),
        ({"caption": "a dog", "url": "http://127.0.0.1/a.jpg"}, False),
        ("", False),
        (A, False),
        (b"\x1f\x8b cut", False),
    ],
    ids=short,
)
def test_a_table_is_told_by_its_start(table, data, is_table):
    location, settings = Location.of(table("captions.txt", data)), InputSettings()
    assert manifest.is_table(location, settings) == is_table
    if is_table:
        rows = manifest.rows_by_image(location, settings)[1].values()
        assert [row.get("caption") or row["text"] for row in rows] == ["a dog", "a cat"]
