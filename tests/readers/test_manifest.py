import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from capfilt.errors import UsageError
from tests.helpers import jpeg, pairs, read, write

TEXTS = ['Café, crème; "brûlée"', "二行\n🙂\u2028", "NA", ""]
ROWS = [(f"images/{index}.jpg", text) for index, text in enumerate(TEXTS)]
EXPECTED = [(jpeg(index), (text,) if text else ()) for index, text in enumerate(TEXTS)]


@pytest.fixture
def folder(tmp_path):
    for index, (name, _) in enumerate(ROWS):
        write(tmp_path / name, jpeg(index))
    return tmp_path


def delimited(header=("image", "caption"), rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def json_lines(**options):
    return "".join(json.dumps({"file_name": n, "text": t}, **options) + "\n" for n, t in ROWS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", delimited()),
        ("a.CSV", "\ufeff" + delimited().replace("\n", "\r\n")),
        ("a.csv", delimited().replace("\n", "\r")),
        ("a.csv", delimited().rstrip()),
        ("a.csv", delimited(delimiter=";")),
        ("a.csv", "sep=;\n" + delimited(delimiter=";")),
        ("a.csv", delimited(quoting=csv.QUOTE_ALL)),
        ("a.tsv", delimited(delimiter="\t")),
        ("a.csv", delimited(header=(" Image", "CAPTION "))),
        ("a.csv", "Our pictures, 2024\n\n" + delimited()),
        ("a.csv", "Image,\n" + delimited()),
        ("a.csv", delimited(rows=[("", ""), *ROWS, (), ("", "")])),
        ("a.csv", delimited(("image", "caption", "", ""), [(*row, "", "") for row in ROWS])),
        ("a.csv", delimited(rows=[(".\\" + name.replace("/", "\\"), text) for name, text in ROWS])),
        ("a.jsonl", json_lines()),
        ("a.jsonl", json_lines().replace("file_name", "File_Name", 1)),
        ("a.csv", delimited().replace(".jpg,", ".jpg, ")),
        ("a.jsonl", "\ufeff" + json_lines(ensure_ascii=False).replace("\n", "\r\n\r\n")),
        ("a.json", "\ufeff" + json.dumps([{"image": n, "caption": t} for n, t in ROWS])),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_as_excel_and_notepad_save_it(folder, name, text):
    assert pairs(write(folder / name, text)) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "image\tcaption\r\nimages/0.jpg\tcafé\r\n"),
        ("a.jsonl", '{"image": "images/0.jpg", "text": "café"}'),
    ],
)
def test_other_encodings_need_their_flag(folder, name, text, encoding):
    path = write(folder / name, text.encode(encoding))
    with pytest.raises(UsageError, match="set --encoding"):
        read(path)
    assert pairs(path, encoding=encoding) == [(jpeg(0), ("café",))]


def test_rows_of_one_image_become_one_sample(folder):
    rows = [("images/0.jpg", "one"), ("images/1.jpg", "other"), ("images/0.jpg", "two")]
    path = write(folder / "a.json", json.dumps([{"image": n, "caption": t} for n, t in rows]))
    assert pairs(path) == [(jpeg(0), ("one", "two")), (jpeg(1), ("other",))]


def test_coco_annotations(folder):
    document = {
        "images": [
            {"id": 7, "file_name": "0.jpg", "coco_url": "http://127.0.0.1/0"},
            {"id": 8, "file_name": "1.jpg"},
        ],
        "annotations": [{"image_id": 7, "caption": "one"}, {"image_id": 7, "caption": "two"}],
    }
    path = write(folder / "annotations/captions.json", json.dumps(document))
    with pytest.raises(UsageError, match="set --image-root"):
        read(path)
    assert pairs(path, image_root=folder / "images") == [(jpeg(0), ("one", "two")), (jpeg(1), ())]


def test_karpathy_splits(folder):
    image = {
        "filepath": "images",
        "filename": "0.jpg",
        "split": "train",
        "sentences": [{"raw": "One."}],
    }
    (sample,) = read(write(folder / "a.json", json.dumps({"images": [image]})))
    assert (sample.image, sample.texts, sample.metadata["split"]) == (jpeg(0), ("One.",), "train")


def test_a_parquet_of_paths(folder):
    pq.write_table(
        pa.Table.from_pylist([{"path": n, "text": t} for n, t in ROWS]), folder / "a.parquet"
    )
    assert pairs(folder / "a.parquet") == EXPECTED


def test_bad_rows_cost_only_themselves(folder):
    rows = [("gone.jpg", "x"), ("", "no path"), ("images/1.jpg", "a" * 200_000), ROWS[0]]
    assert pairs(write(folder / "a.csv", delimited(rows=rows))) == [
        *["no image", "no image", "text over --max-text-length"],
        EXPECTED[0],
    ]


def test_unknown_fields_are_listed_and_can_be_named(folder):
    path = write(folder / "a.csv", delimited(header=("Bild", "Beschreibung"), delimiter=";"))
    with pytest.raises(UsageError, match="it has Bild, Beschreibung; set --image-field"):
        read(path, image_field="Foto")
    with pytest.raises(UsageError, match="--text-field Beschreibung"):
        read(path)
    assert pairs(path, image_field="bild", text_field="beschreibung") == EXPECTED
    assert not any(sample.texts for sample in read(path, image_field="Bild", text_field="none"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "URL,TEXT\nhttp://127.0.0.1/a.jpg,one\n", "img2dataset"),
        ("a.tsv", "a dog\thttp://127.0.0.1/a.jpg\n", "img2dataset"),
        ("a.jsonl", '{"image": "http://127.0.0.1/a.jpg", "text": "one"}', "img2dataset"),
        ("a.csv", "image,caption\nimages/0.jpg,one, two\n", "line 2 of .* must be in quotes"),
        ("a.csv", 'image,caption\nimages/0.jpg,"one\nimages/1.jpg,two\n', "line 2 of"),
        ("a.csv", "image,text,Text\nimages/0.jpg,one,two\n", "same name"),
        ("a.csv", 'image,text\nimages/0.jpg,"Big\nimages/1.jpg,12"\n', "stray quote .*/1.jpg"),
        ("a.csv", "image,caption\n", "no rows"),
        ("a.csv", "", "no rows"),
        ("a.jsonl", '{"image": "images/0.jpg"}\n{"image": ', "line 2 of .* not JSON"),
        ("a.json", '{"something": 1}', "not an array of rows"),
        ("a.xlsx", "PK", "inputs are tars"),
    ],
)
def test_what_cannot_be_read_names_its_cause(folder, name, text, message):
    with pytest.raises(UsageError, match=message):
        read(write(folder / name, text))


def test_every_field_of_repeated_rows_is_kept(folder):
    rows = [("images/0.jpg", "one", "un", "x"), ("images/0.jpg", "two", "deux", "x")]
    (sample,) = read(write(folder / "a.csv", delimited(("image", "text", "french", "id"), rows)))
    assert sample.metadata == {"text": ["one", "two"], "french": ["un", "deux"], "id": "x"}
