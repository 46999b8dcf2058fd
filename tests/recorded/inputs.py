"""Writes the inputs of the recorded cases."""

import gzip
import hashlib
import json
import random
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageOps

from tests.helpers import encode, tar_bytes, write, write_tar

TEXTS = (
    "a brown dog on a sofa",
    "Stock photo",
    "sks stands in the rain",
    "stock  PHOTO",
    "IMG_0042",
    "un café à Paris",
    "<p>Fish &amp; chips</p> www.example.com",
    "stock photo",
    "一只在草地上的狗",
    "two lines\nof text",
    "https://example.com/a.jpg",
    "a brown dog on a sofa",
)


def drawn(number, size=None):
    """Blocks of random colours, with a size of their own. Every fourth picture is blurred."""
    blocks = Image.frombytes("RGB", (8, 8), random.Random(number).randbytes(8 * 8 * 3))
    resampling = Image.Resampling.BICUBIC if number % 4 == 3 else Image.Resampling.NEAREST
    return blocks.resize(size or (80 + number, 64 + number % 5 * 8), resampling)


def make_pictures():
    """The bytes of each picture, by the name that stands for its checksum in the records."""
    pictures = {f"jpeg{number}": encode(drawn(number), quality=90) for number in range(24)}
    pictures |= {f"png{number}": encode(drawn(30 + number), "PNG") for number in range(6)}
    transparent, turned = drawn(40), Image.Exif()
    transparent.putalpha(Image.linear_gradient("L").resize(transparent.size))
    turned[0x0112] = 6  # The orientation: a quarter turn.
    return pictures | {
        "transparent": encode(transparent, "PNG"),
        "webp": encode(drawn(41), "WEBP", lossless=True),
        "gif": encode(drawn(42).convert("L"), "GIF"),
        "turned": encode(drawn(44), exif=turned),
        "small": encode(drawn(45, (24, 20))),
        "wide": encode(drawn(46, (300, 50))),
        "blank": encode(Image.new("RGB", (70, 70), "white")),
        "garbage": b"this is no picture",
        "cut": encode(drawn(48))[:900],
        "enlarged0": encode(ImageOps.scale(drawn(0), 1.5), quality=90),
        "mirrored1": encode(ImageOps.mirror(drawn(1)), quality=90),
        "enlarged4": encode(ImageOps.scale(drawn(4), 1.25), quality=90),
    }


PICTURES = make_pictures()
CHECKSUMS = {
    name: hashlib.blake2b(data, digest_size=16).hexdigest() for name, data in PICTURES.items()
}


def web_samples(numbers):
    """As img2dataset writes them. One has no text, and one no similarity."""
    for number in numbers:
        fields = {"uid": hashlib.sha256(bytes([number])).hexdigest()[:32]}
        if number != 2:
            fields["similarity"] = number * 7 % 12 / 25
        yield f"{number:04d}.jpg", PICTURES[f"jpeg{number}"]
        yield f"{number:04d}.json", fields | {"scores": {"aesthetic": number % 7}}
        if number != 13:
            yield f"{number:04d}.txt", TEXTS[number % len(TEXTS)]


def pairs(*samples):
    """Each sample is a file name, the name of its picture, and its text or None."""
    for name, picture, text in samples:
        yield name, PICTURES[picture]
        if text is not None:
            yield f"{name.rpartition('.')[0]}.txt", text


ODD = (
    ("alpha.png", "transparent", "a logo on nothing"),
    ("blank.jpg", "blank", "a white wall"),
    ("cut.jpg", "cut", "half a picture"),
    ("false.jpg", "png0", "a PNG with the wrong suffix"),
    ("garbage.jpg", "garbage", "not a picture"),
    ("grey.gif", "gif", "grey squares"),
    ("lossless.webp", "webp", "squares of many colours"),
    ("plain.png", "png1", None),
    ("small.jpg", "small", "a thumbnail"),
    ("turned.jpg", "turned", "a photo taken sideways"),
    ("wide.jpg", "wide", "a banner"),
)
PHOTOS = (
    ("10_sks dog/rex.jpg", "jpeg16", "my dog Rex"),
    ("10_sks dog/rex 2.jpg", "jpeg17", "sks asleep\n"),
    ("10_sks dog/untitled.jpg", "jpeg18", None),
    ("5_cat/rex.png", "png2", "a cat called Rex"),
    ("5_cat/young/Émile.webp", "webp", "a kitten\nin a box"),
    ("logo.png", "transparent", "a logo on nothing"),
    ("top.jpg", "jpeg19", "the whole family"),
)
COPIES = (
    ("larger.jpg", "enlarged0", "the same sofa, larger"),
    ("mirrored.jpg", "mirrored1", "the same, from the other side"),
    ("same.jpg", "jpeg2", "the same file under another text"),
    ("twin-a.jpg", "jpeg20", "the first of two twins"),
    ("twin-b.jpg", "jpeg20", "the second of two twins"),
)
# The tiny models see pixels, so their pictures are lossless. The texts are of their vocabulary.
LOSSLESS = (
    ("0.png", "png0", "a red dog"),
    ("1.png", "png1", "two big cats in a square"),
    ("2.png", "png2", "the small blue photo"),
    ("3.png", "png3", None),
    ("4.png", "png4", "一只在草地上的狗"),
    ("5.png", "png5", "a black cat near a white dog"),
)


def write_files(folder, files):
    for name, data in files:
        write(folder / name, json.dumps(data) if isinstance(data, dict) else data)


def write_tars(folder):
    for shard in range(3):
        write_tar(folder / f"shards/{shard:02d}.tar", web_samples(range(shard * 5, shard * 5 + 5)))
    write(folder / "packed.tar.gz", gzip.compress(tar_bytes(web_samples(range(20, 24)))))
    write_tar(folder / "odd.tar", [*pairs(*ODD), ("lonely.txt", "a text with no picture")])
    write_tar(folder / "copies.tar", pairs(*COPIES))
    write_tar(folder / "lossless.tar", pairs(*LOSSLESS))
    write_tar(folder / "trusted.tar", pairs(("a.jpg", "jpeg21", "ok"), ("b.jpg", "small", "a dot")))
    extras = []
    for number in range(3):
        fields = {"captions": TEXTS[number : number + 2], "recaption": f"picture {number} again"}
        extras += [(f"{number}.jpg", PICTURES[f"jpeg{number}"]), (f"{number}.json", fields)]
        extras += [(f"{number}.bin", bytes([number] * 4))]
    write_tar(folder / "extras.tar", extras)


def write_tables(folder):
    rows = [
        {
            "image": {"bytes": PICTURES[f"jpeg{number}"], "path": f"{number}.jpg"},
            "caption": TEXTS[number - 16],
            "likes": number,
        }
        for number in range(16, 24)
    ]
    pq.write_table(pa.Table.from_pylist(rows), folder / "table.parquet", row_group_size=3)
    write_files(folder / "listed/images", ((f"{n}.jpg", PICTURES[f"jpeg{n}"]) for n in range(4)))
    write(
        folder / "listed/captions.csv",
        'image,caption,votes\nimages/0.jpg,a dog,3\nimages/0.jpg,"a dog, asleep",1\n'
        "images/1.jpg,a cat,2\nimages/2.jpg,,0\nimages/gone.jpg,a lost picture,5\n",
    )
    lines = [{"file_name": f"{n}.jpg", "text": list(TEXTS[n : n + 2])} for n in (1, 3)]
    write(folder / "rows.jsonl", "".join(json.dumps(line) + "\n" for line in lines))


def write_inputs(folder):
    write_tars(folder)
    write_tables(folder)
    write_files(folder / "odd", pairs(*ODD))
    write_files(folder / "photos", [*pairs(*PHOTOS), ("top.json", {"camera": "old"})])
    write_files(folder / "test-set", pairs(("a.jpg", "enlarged4", None), ("b.jpg", "jpeg6", None)))
    with zipfile.ZipFile(folder / "photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in pairs(*PHOTOS):
            archive.writestr(name, data)
