"""Which field is the text, and what happens to words that nothing takes. Advice is followed."""

import gzip
import json
import re
import shlex
import unicodedata

import pytest
from PIL import Image, PngImagePlugin

import capfilt
from capfilt.errors import UnclearInput
from tests import helpers
from tests.helpers import encode, pairs, picture, read, tar_bytes, write
from tests.own_models import INSTANT
from tests.readers.files import A, B, C, parquet_bytes, write_files, zip_bytes

FERN, TRAM = TEXTS = ("a fern in a clay pot", "a yellow tram on a hill")
PICTURES = {"a.jpg": A, "b.jpg": B}
CSV = f"image,caption\na.jpg,{FERN}\nb.jpg,{TRAM}\n"
BOXES = "0 0.512 0.48 0.30 0.25\n1 0.2 0.1 0.05 0.07\n"
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-'
    'syntax-ns#"><rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:description>'
    '<rdf:Alt><rdf:li xml:lang="x-default">{}</rdf:li></rdf:Alt></dc:description>'
    "</rdf:Description></rdf:RDF></x:xmpmeta>"
)


def each(name, make=str):
    """A file for each of the two pictures. `make` gives its contents, from the right text."""
    made = {name.format(stem): make(text) for stem, text in zip("ab", TEXTS, strict=True)}
    return {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in made.items()}


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


def rows(make):
    table = [{"image": data} | make(text) for data, text in zip((A, B), TEXTS, strict=True)]
    return {"0.parquet": parquet_bytes(table)}


def tar(files):
    return {"0.tar": tar_bytes(sorted(files.items()))}


def exif(tags, seed=0):
    (block := Image.Exif()).update(tags)
    return encode(picture(seed), exif=block)


def iptc(text):
    record = b"\x1c\2\x78" + len(text.encode()).to_bytes(2) + text.encode()
    block = b"Photoshop 3.0\0" + b"8BIM\4\4\0\0" + len(record).to_bytes(4) + record + b"\0"
    return A[:2] + b"\xff\xed" + (len(block) + 2).to_bytes(2) + block + A[2:]


def png(text):
    (info := PngImagePlugin.PngInfo()).add_text("Description", text)
    return encode(picture(0), "PNG", pnginfo=info)


@pytest.fixture
def inspected(cli, tmp_path):
    """Lays out files in `set/in`, and gives what `inspect` says with any further arguments."""

    def inspect(files, *arguments, named=""):
        outcome = cli(
            "inspect", write_files(tmp_path / "set/in", files) / named, *arguments, "--json"
        )
        assert outcome.out, outcome.err
        found = json.loads(outcome.out)
        texts = [sample["texts"] for sample in found["samples"] if not sample["problem"]]
        choices = [
            line.partition("    ")[0] for e in found["errors"] for line in e.split("\n  ")[1:]
        ]
        assert bool(choices) == bool(found["errors"]), found["errors"]
        return sorted(texts), choices

    return inspect


READ_AT_ONCE = {
    "null alt text": PICTURES | each("{}.jpg.json", lambda t: {"alt_text": None, "description": t}),
    "empty sidecars": PICTURES
    | each("{}.txt", lambda t: "")
    | each("{}.json", lambda t: {"caption": t}),
    "an instruction": rows(lambda t: {"prompt": "Describe this image.", "description": t}),
    "a generator's settings": PICTURES
    | each("{}.txt", "{}\nNegative prompt: blur\nSteps: 20, Sampler: Euler, Seed: 1".format),
    "token ids": rows(lambda t: {"text": [101, len(t), 7, 102], "alt": t}),
    "file names": rows(lambda t: {"caption": f"IMG {len(t)}.jpg", "description": t}),
    "addresses": rows(lambda t: {"text": f"http://127.0.0.1/{len(t)}", "prompt": t}),
    "boxes beside captions": PICTURES | each("{}.txt", lambda t: BOXES) | each("{}.caption"),
    "boxes in a tar": tar(PICTURES | each("{}.txt", lambda t: BOXES) | each("{}.caption")),
    "a list as JSON": PICTURES | each("{}.txt", lambda t: [t]),
    "labels beside": rows(lambda t: {"caption": t, "description": f"Buy {t} today"}),
    "a title and credits": rows(lambda t: {"title": t, "artist": f"Painter of {t}"}),
    "thumbnails of a NAS": PICTURES
    | each("{}.txt")
    | each("@eaDir/{}.jpg/THUMB_M.jpg", lambda t: C),
    "the same in a tar": tar(PICTURES | each("{}.txt") | each("@eaDir/{}.jpg/M.jpg", lambda t: C)),
    **{
        name: PICTURES | each("{}.txt") | each(name, lambda t: encode(picture(2, (15, 15))))
        for name in ("thumbs/{}.jpg", "{}_thumb.jpg", "{}-150x150.jpg", "{}.jpg_thumb.jpg")
    },
    "accents of a Mac": {
        unicodedata.normalize("NFD", "été/fougère.jpg"): A,
        "B.JPG": B,
        "metadata.csv": f"file_name,caption\nété/fougère.jpg,{FERN}\nb.jpg,{TRAM}\n",
    },
    "and its sidecars": {"e\u0301.jpg": A, "é.txt": FERN, "b.jpg": B, "b.txt": TRAM},
    "an empty cell": PICTURES
    | {"metadata.csv": f"file_name,text\na.jpg,{FERN}\nb.jpg,", "b.txt": TRAM},
}


@pytest.mark.parametrize("case", READ_AT_ONCE)
def test_the_descriptions_are_found(inspected, case):
    assert inspected(READ_AT_ONCE[case]) == ([[FERN], [TRAM]], [])


def label_studio(stem, text):
    result = [{"type": "textarea", "value": {"text": [text]}}]
    return {
        "id": 1,
        "data": {"image": f"/data/upload/{stem}.jpg"},
        "annotations": [{"result": result}],
    }


def coco(*texts):
    images = [{"id": n, "file_name": name} for n, name in enumerate(PICTURES)]
    notes = [{"image_id": n} | ({"caption": texts[n]} if texts else {"bbox": [1]}) for n in (0, 1)]
    return json.dumps({"images": images, "annotations": notes})


ASKED = {
    "a response": rows(lambda t: {"prompt": "Describe the picture.", "response": t}),
    "a constant": rows(lambda t: {"prompt": "Opisz ten obrazek.", "odpowiedz": t}),
    "varied orders": rows(lambda t: {"prompt": f"Opisz, {len(t)} slow.", "response": t}),
    "questions": rows(lambda t: {"text": f"Is this {t}?", "description": t}),
    "a placeholder": rows(lambda t: {"alt": "No description available.", "description": t}),
    "front matter": PICTURES | each("{}.md", "---\ndraft: false\n---\n{}\n".format),
    "numbers as ids": {"1.jpg": A, "2.jpg": B, "t.csv": f"id,product\n1,{FERN}\n2,{TRAM}\n"},
    "fetched by URL": under("images", PICTURES)
    | {
        "t.csv": CSV.replace("image,", "url,")
        .replace("\na", "\nhttp://127.0.0.1/x/a")
        .replace("\nb", "\nhttp://127.0.0.1/x/b")
    },
    "Telegram": PICTURES
    | {
        "result.json": json.dumps(
            {
                "name": "x",
                "messages": [
                    {"text": ""},
                    {"photo": "a.jpg", "text": FERN},
                    {"photo": "b.jpg", "text": TRAM},
                ],
            }
        )
    },
    "class numbers": rows(lambda t: {"text": len(t), "description": t}),
    "class names": rows(lambda t: {"text": t.split()[1], "long_caption": t}),
    "a sentence as a label": rows(lambda t: {"label": t}),
    "nested": rows(lambda t: {"caption": {"en": t}}),
    "in a list": rows(lambda t: {"sentences": [{"raw": t, "sentid": 1}]}),
    "JSON in a cell": rows(lambda t: {"meta": json.dumps({"alt": t})}),
    "JSON in a sidecar": PICTURES
    | each("{}.txt", lambda t: {"summary": t, "palette": ["#224411"]}),
    "in fences": PICTURES | each("{}.txt", lambda t: f'```json\n{{"summary": "{t}"}}\n```'),
    "Python's print": PICTURES | each("{}.txt", lambda t: str({"<CAPTION>": t})),
    "Google Takeout": PICTURES
    | each("{}.jpg.supplemental-metadata.json", lambda t: {"title": "x.jpg", "description": t}),
    "its shortened names": PICTURES
    | {"a.jpg.supplemental-metadata.json": json.dumps({"description": FERN})}
    | {"b.jpg.supplem.json": json.dumps({"description": TRAM})},
    "Instaloader": each("{}_UTC_1.jpg", lambda t: A) | each("{}_UTC.txt") | {"id": "25"},
    "PhotoPrism": PICTURES | each("{}.yml", lambda t: f"TakenAt: 2020-01-01\nDescription: {t}\n"),
    "XMP sidecars": PICTURES | each("{}.jpg.xmp", XMP.format),
    "XML": PICTURES | each("{}.xml", "<photo><width>3</width><caption>{}</caption></photo>".format),
    "Eagle": each("images/K{}.info/photo.jpg", lambda t: A)
    | each("images/K{}.info/photo_thumbnail.png", lambda t: encode(picture(0, (20, 15)), "PNG"))
    | each("images/K{}.info/metadata.json", lambda t: {"name": "photo", "annotation": t}),
    "Roboflow": each("{}/1.jpg", lambda t: A)
    | each(
        "{}/annotations.jsonl", lambda t: {"image": "1.jpg", "prefix": "caption en", "suffix": t}
    ),
    "Label Studio": PICTURES | {"export.json": json.dumps([*map(label_studio, "ab", TEXTS)])},
    "another suffix": PICTURES | each("{}.en.txt"),
    "two suffixes": PICTURES | {"a.txt": FERN, "b.tags": TRAM},
    "an ending": PICTURES | each("{}-caption.txt"),
    "a start": PICTURES | each("caption_{}.txt"),
    "other case and zeros": {
        "IMG_01.jpg": A,
        "IMG_02.jpg": B,
        "img-1.txt": FERN,
        "img-2.txt": TRAM,
    },
    "a folder of texts": under("images", PICTURES) | each("captions/{}.txt"),
    "mirrored folders": each("images/{}/1.jpg", lambda t: A) | each("texts/{}/1.txt"),
    "a folder beside": PICTURES | each("../captions/{}.txt"),
    "a table": PICTURES | {"list.csv": CSV},
    "a table and sidecars": PICTURES | {"a.txt": FERN, "t.csv": CSV.replace("caption", "legende")},
    "a packed table": PICTURES | {"list.csv.gz": gzip.compress(CSV.encode())},
    "a table above": PICTURES | {"../captions.txt": CSV},
    "a table for class folders": {"x/a.jpg": A, "y/b.jpg": B, "all.csv": CSV},
    "Flickr8k": under("Images", PICTURES) | {"8k.token.txt": f"a.jpg#0\t{FERN}\nb.jpg#0\t{TRAM}\n"},
    "other headers": PICTURES | {"t.csv": CSV.replace("image,caption", "Bild,Beschreibung")},
    "ids": PICTURES | {"t.csv": CSV.replace("image", "id").replace(".jpg", "")},
    "COCO": PICTURES
    | under("../annotations", {"captions.json": coco(*TEXTS), "boxes.json": coco()}),
    "a table beside a zip": {"i.zip": zip_bytes(PICTURES), "t.csv": CSV},
    "a table for a tar": tar(PICTURES) | {"all.csv": CSV},
    "a tar's table with another name": tar(PICTURES) | {"0.csv": CSV.replace("caption", "legende")},
    "a tar's table beside its texts": tar(PICTURES | {"a.txt": FERN}) | {"0.csv": CSV},
    "a suffix in a tar": tar(PICTURES | each("{}.en.txt")),
    "two inputs of two kinds": tar({"a.jpg": A, "a.txt": FERN})
    | {"1.parquet": parquet_bytes([{"image": B, "legende": TRAM}])},
    "EXIF": each("{}.jpg", lambda t: exif({0x010E: t})),
    "Windows' comment": each("{}.jpg", lambda t: exif({0x9C9C: t.encode("utf-16-le") + b"\0\0"})),
    "IPTC": each("{}.jpg", iptc),
    "XMP": each("{}.webp", lambda t: encode(picture(0), "WEBP", xmp=XMP.format(t).encode())),
    "PNG": tar(each("{}.png", png)),
}


@pytest.mark.parametrize("case", ASKED)
def test_the_first_advice_takes_the_descriptions_and_the_last_declines(inspected, case):
    before, (first, *_, last) = inspected(ASKED[case])
    assert inspected({}, *shlex.split(first)) == ([[FERN], [TRAM]], [])
    assert inspected({}, *shlex.split(last)) == (before, [])


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        (tar(under("images", PICTURES) | each("texts/{}.txt")), "unpack 0.tar"),
        (tar(PICTURES | {"metadata.csv": CSV}), "take metadata.csv out of 0.tar"),
        ({"i.zip": zip_bytes(PICTURES | {"captions.txt": CSV})}, "take captions.txt out of i.zip"),
        (tar(PICTURES) | {"0.csv": f"image,caption\nz.jpg,{FERN}\n"}, ".*no row for a"),
        (PICTURES | {"metadata.csv": CSV.replace("b.jpg", "b.png")}, ".*lists b.png, .* not b.jpg"),
        (PICTURES | {"t.csv": CSV.replace("pot", "pot, green")}, "correct .*t.csv.*line 2"),
        (PICTURES | {"t.csv": "名,説明\na.jpg,犬\nb.jpg,猫".encode("cp932")}, "correct .*cp932"),
        (PICTURES | {"all.xml": f"<a><b n='a.jpg'/>{FERN}<b n='b.jpg'/></a>"}, "save .* as CSV"),
        (PICTURES | {"t.xlsx": zip_bytes({"xl/sharedStrings.xml": CSV})}, "save .*t.xlsx as CSV"),
        (PICTURES | {"captions.txt": "\n".join(TEXTS)}, "nothing says .* captions.txt"),
        (PICTURES | {"1.txt": FERN, "2.txt": TRAM}, "nothing says .* 1.txt"),
        (rows(lambda t: {}) | {"captions.json": json.dumps(TEXTS)}, "nothing says"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_words_that_no_argument_can_take(inspected, files, remedy):
    before, (first, last) = inspected(files)
    assert re.match(remedy, first)
    assert inspected({}, *shlex.split(last)) == (before, [])


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"README.txt": "See a.jpg and b.jpg, the best of them all.", "todo.txt": "buy some film"},
        each("{}.txt", lambda t: BOXES) | {"classes.txt": "fern\ntram\n"},
        each("labels/{}.txt", lambda t: "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12"),
        each("{}.txt", lambda t: f"{len(t)}.25 0.5"),
        each("{}.xml", lambda t: f"<annotation><name>{t.split()[1]}</name></annotation>"),
        each("{}.npz", lambda t: b"PK\3\4\0\0"),
        each("{}.json", lambda t: {"author": t, "camera": t, "created": f"May {len(t)}, 2020"}),
        each("{}.jpg", lambda t: exif({0x010E: "OLYMPUS DIGITAL CAMERA"})),
        each("{}.jpg", lambda t: exif({0x010E: f"Cam {t}", 0x0110: f"Cam {t}"})),
        each("{}.jpg", lambda t: exif({0x010E: f"Service ID: {len(t)}"})),
        {"../annotations/instances.json": coco()},
        {"train.txt": "a.jpg\nb.jpg\n", "labels.csv": "image,label\na.jpg,fern\nb.jpg,tram\n"},
        {"../other.csv": f"image,caption\nz.jpg,{FERN}\n"},
        {"../metadata.csv": CSV} | under("..", PICTURES),
        {"budget.xlsx": zip_bytes({"xl/sharedStrings.xml": "rent for the month"})},
    ],
)
def test_a_folder_without_texts_just_runs(inspected, files):
    assert inspected(PICTURES | files) == ([[], []], [])


def test_one_text_for_all_pictures_is_their_text(inspected):
    files = PICTURES | each("{}.txt", lambda t: "a photo of sks dog")
    assert inspected(files) == ([["a photo of sks dog"]] * 2, [])


def test_equally_likely_fields_are_each_offered(inspected):
    _, choices = inspected(rows(lambda t: {"short": t[:9], "long": t}))
    assert choices == ["--text-field short", "--text-field long", "--text-field none"]


def test_a_post_gives_its_text_to_each_of_its_pictures(tmp_path):
    files = {"p_1.jpg": A, "p_2.jpg": B, "p_3.jpg": C, "p.txt": FERN, "p_3.txt": TRAM}
    assert pairs(write_files(tmp_path, files), text_field="*.txt") == [
        *((A, (FERN,)), (B, (FERN,)), (C, (TRAM,)))
    ]


def test_a_text_that_fits_pictures_in_two_folders_goes_to_neither(tmp_path):
    files = {"x/1.jpg": A, "y/1.jpg": B, "y/2.jpg": C, "t/1.txt": FERN, "t/2.txt": TRAM}
    samples = read(write_files(tmp_path, files), text_field="t/*.txt")
    assert [s.texts for s in samples if s.image] == [(), (), (TRAM,)]


def test_a_few_odd_files_among_many_are_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr("capfilt.readers.account.drawing.RECORDS", 50)
    for number in range(200):
        write_files(
            tmp_path, {f"{number}.jpg": A, f"{number}.{'tags' if number == 77 else 'txt'}": FERN}
        )
    with pytest.raises(UnclearInput, match="--text-field txt --text-field tags"):
        read(tmp_path)
    account = capfilt.inspect(tmp_path).account
    assert (account.pictures, account.with_text, account.looked_at) == (200, 199, 50)


def test_a_quoted_line_that_looks_like_a_row(tmp_path):
    text = "a fern, see also\nIMG_1.jpg, its pot"
    write_files(tmp_path, PICTURES | {"metadata.csv": CSV.replace(FERN, f'"{text}"')})
    assert pairs(tmp_path) == [(A, (text,)), (B, (TRAM,))]


@pytest.mark.parametrize(
    ("encodings", "advice"),
    [
        (("utf-8", "cp1252"), r"such as b\.txt\. Other texts are, so save each file as UTF-8$"),
        (("cp1252", "cp1252"), r"such as a\.txt, b\.txt; set --encoding .*cp1252"),
        (("utf-16", "utf-16"), "set --encoding utf-16"),
    ],
)
def test_another_encoding_is_advised_only_if_it_garbles_nothing(tmp_path, said, encodings, advice):
    files = {f"{stem}.txt": "café".encode(e) for stem, e in zip("ab", encodings, strict=True)}
    read(write_files(tmp_path, PICTURES | files))
    assert said(advice)
    assert {text for s in read(tmp_path, encoding=encodings[1]) for text in s.texts} == {"café"}


def test_a_caption_on_each_line_gets_a_note(tmp_path, said):
    write_files(tmp_path, {"a.jpg": A, "a.txt": "a red field\nred, plain\n"})
    assert pairs(tmp_path, split_lines=True) == [(A, ("a red field", "red, plain"))]
    assert not said("")
    assert pairs(tmp_path) == [(A, ("a red field\nred, plain",))]
    assert said("the text of a.jpg has several lines.* --split-lines")


@pytest.mark.parametrize("name", ["a.txt", "a.json"])
@pytest.mark.parametrize("named", ["", "*.jpg"])
def test_a_link_to_a_private_file_is_neither_read_nor_shown(tmp_path, caplog, name, named):
    data = write_files(tmp_path / "in", PICTURES | {"b.txt": TRAM})
    (data / name).symlink_to(write(tmp_path / "private", '{"text": "my secret words"}'))
    with pytest.raises(UnclearInput, match=f"{name} links to a file outside") as error:
        read(data / named)
    samples = read(data / named, text_field="txt")
    assert [s.texts for s in samples] == [(), (TRAM,)]
    assert "secret" not in f"{samples}{error.value}{caplog.text}"


@pytest.mark.parametrize(
    ("folder", "target"),
    [("repo/snapshots/1", "repo/blobs/{1}"), ("farm", "originals/{0}"), ("in", "in/.store/{1}")],
)
def test_links_that_are_followed(tmp_path, folder, target):
    (tmp_path / folder).mkdir(parents=True)
    for number, (name, data) in enumerate({"a.jpg": A, "a.txt": FERN}.items()):
        (tmp_path / folder / name).symlink_to(write(tmp_path / target.format(name, number), data))
    assert pairs(tmp_path / folder) == [(A, (FERN,))]


def test_inspect_gives_each_kind_a_role(tmp_path):
    files = READ_AT_ONCE["null alt text"] | {"a.npz": "", ".cache/c.jpg": C, "c.txt": FERN}
    parts = capfilt.inspect(write_files(tmp_path, files)).account.parts
    assert {(part.name, part.role, part.count) for part in parts} == {
        ("jpg", "picture", 2),
        ("json.description", "text", 2),
        ("json.alt_text", "carried along", 2),
        ("*.npz", "left out", 1),
        ("hidden files and folders", "left out", 1),
        ("samples", "left out", 1),
    }


def test_run_gives_its_account_and_keeps_to_it(tmp_path, run, cli):
    data = write_files(tmp_path / "in", READ_AT_ONCE["an instruction"] | {"x.pdf": ""})
    flags = [*helpers.flags(INSTANT), "--policy", "web", "--threshold", 0]
    assert cli("run", data, "-o", run, *flags).err.splitlines()[:4] == [
        "reading 2 pictures, 2 with a text from description",
        f'for example: "{FERN}"',
        "not the text: prompt, which holds instructions or questions",
        "left out: *.pdf (1, such as in/x.pdf): they belong to no sample",
    ]
    capfilt.export(run, format="folder")
    assert tuple(path.read_text() for path in sorted((run / "folder").glob("*.txt"))) == TEXTS


def test_run_stops_before_it_stores_anything(tmp_path, run, cli, data):
    unclear = write_files(tmp_path / "in", ASKED["a response"])
    outcome = cli("run", unclear, "-o", run, "--captioner", "no.such:model")
    assert (outcome.status, helpers.snapshot(run)) == (2, {})
    assert f'\n  --text-field response    takes "{FERN}"\n' in outcome.err
    outcome = cli("run", data, "-o", run, "--human", unclear, *helpers.flags(INSTANT))
    assert "\n  --human-text-field response " in outcome.err


def test_a_field_of_mostly_file_names_keeps_its_descriptions(tmp_path):
    texts = ["IMG_1.jpg", "IMG_2.jpg", FERN, BOXES]
    table = parquet_bytes([{"image": A, "caption": text} for text in texts])
    found = [sample.texts for sample in read(write(tmp_path / "0.parquet", table))]
    assert found == [("IMG_1.jpg",), ("IMG_2.jpg",), (FERN,), ()]


def test_a_field_that_another_setting_uses_is_not_asked_about(tmp_path, run):
    data = write_files(tmp_path / "in", ASKED["a response"])
    summary = capfilt.run(data, run, caption_field="response", filter=INSTANT["filter"])
    assert summary.texts_read == {"synthetic": 2}


def test_sidecars_of_a_manifests_pictures_are_pointed_out(inspected):
    files = PICTURES | each("{}.txt") | {"t.csv": "image,label\na.jpg,1\nb.jpg,2\n"}
    assert inspected(files, named="t.csv")[1][0] == "give the pictures' folder in place of t.csv"
    assert inspected({}) == ([[FERN], [TRAM]], [])


def test_a_class_named_like_thumbnails_is_read(tmp_path):
    files = {"ok/1.jpg": A, "thumbs_up/1.jpg": encode(picture(1, (38, 28))), "thumbs/1.jpg": A}
    assert [s.key for s in read(write_files(tmp_path, files))] == ["ok/1.jpg", "thumbs_up/1.jpg"]


@pytest.mark.parametrize(
    "spell",
    [
        "Create an image of {}".format,
        "Is this {}?".format,
        "{}.jpg".format,
        "{} 1 2 3 4 5 6 7 8 9 10 11 12 13 14".format,
    ],
)
def test_descriptions_that_resemble_something_else_are_read(inspected, spell):
    assert inspected(PICTURES | each("{}.txt", spell)) == ([[spell(FERN)], [spell(TRAM)]], [])


def test_a_tar_is_sampled_all_over(tmp_path, monkeypatch):
    monkeypatch.setattr("capfilt.readers.account.drawing.RECORDS", 50)
    members = {}
    for n in range(200):
        text = {f"{n:03}.txt": FERN} if n < 150 else {f"{n:03}.json": {"summary": f"{TRAM} {n}"}}
        members |= {f"{n:03}.jpg": A} | text
    found = capfilt.inspect(write_files(tmp_path, tar(members)))
    assert (found.account.pictures, found.account.with_text) == (200, 152)
    assert "--text-field txt --text-field json.summary" in found.errors[0]


def test_a_numbered_picture_does_not_take_another_pictures_text(tmp_path):
    write_files(tmp_path, {"p.jpg": A, "p_2.jpg": B, "p.txt": FERN})
    assert pairs(tmp_path, text_field="*.txt") == [(A, (FERN,)), (B, ())]


def test_the_neighbours_of_named_pictures_are_no_input(inspected):
    files = PICTURES | {"1.txt": FERN, "2.txt": TRAM}
    assert inspected(files, named="*.jpg") == ([[], []], [])


def test_an_unsampled_folder_does_not_lose_its_texts_to_a_neighbours_boxes(tmp_path, monkeypatch):
    monkeypatch.setattr("capfilt.readers.account.drawing.MOST_BATCHES", 2)
    for number, text in enumerate([BOXES, FERN, TRAM, TRAM]):
        write_files(tmp_path / f"{number}", {"a.jpg": A, "a.txt": text})
    assert [sample.texts for sample in read(tmp_path / "*")] == [(), (FERN,), (TRAM,), (TRAM,)]
