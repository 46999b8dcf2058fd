"""What goes into the output beside a picture: its metadata and its extra files."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin
from PIL.ExifTags import IFD, Base

import capfilt
from capfilt.io.images import checksum
from capfilt.io.storage import Location
from capfilt.readers.values.embedded import captions_in
from capfilt.rules.corrections import Correction
from capfilt.store.corrections import add_corrections
from tests.helpers import encode, jpeg, picture, snapshot, tar_samples, write_tar
from tests.io import test_location
from tests.io.test_colours import exif
from tests.io.test_location import has_position
from tests.own_models import INSTANT

FORMATS = ["webdataset", "parquet", "folder", "blip-json"]
OPTIONS = INSTANT | {"threshold": 0, "policy": "web", "format": FORMATS}


def exported(run, members, **options):
    named = [(f"a.{name}", data) for name, data in members.items()]
    capfilt.run(write_tar(run.parent / "a.tar", named), run, **OPTIONS | options)
    return tar_samples(run / "webdataset")[0]


def output(run):
    return b"".join(snapshot(run, "webdataset/*", "folder/*", "blip-json/*").values())


@pytest.mark.parametrize("orientation", [2, 3, 5, 6, 8])
def test_masks_are_turned_with_their_picture(run, orientation):
    stored, mask = picture(1), picture(1).quantize()
    np.save(array := io.BytesIO(), np.asarray(stored))
    photo = encode(stored, exif=exif(Orientation=orientation))
    (tagged := mask.copy()).info["exif"] = exif(Orientation=orientation)
    upright = ImageOps.exif_transpose(tagged)
    members = {
        "jpg": photo,
        "txt": "a dog",
        "seg.png": encode(mask, "PNG"),
        "npy": array.getvalue(),
    }
    others = {"upright.png": encode(picture(2, (30, 40)), "PNG"), "bin": b"\0\1"}
    sample = exported(run, members | others, format="webdataset")
    turned = Image.open(io.BytesIO(sample["seg.png"]))
    assert (turned.mode, turned.size, turned.tobytes()) == ("P", upright.size, upright.tobytes())
    assert (np.load(io.BytesIO(sample["npy"])) == np.asarray(upright.convert("RGB"))).all()
    assert {name: sample[name] for name in others} == others


def with_positions():
    photo = encode(picture(1), exif=test_location.exif(), xmp=test_location.XMP)
    tags = json.dumps({"GPS GPSLatitude": "[48, 31337, 0]", "Image Artist": "A. Photographer"})
    members = {"jpg": photo, "txt": "a dog", "json": {"exif": tags, "title": "a GPS unit"}}
    return members | {"small.jpg": photo, "xmp": test_location.XMP, "meta.json": tags}


def test_no_position_is_written_unless_it_is_asked_for(run):
    metadata = json.loads(exported(run, members := with_positions())["json"]["metadata"])
    assert metadata == {"exif": '{"Image Artist": "A. Photographer"}', "title": "a GPS unit"}
    assert not has_position(output(run))
    capfilt.export(run, keep_location=True)
    (sample,) = tar_samples(run / "webdataset")
    assert (sample["jpg"], "31337" in sample["json"]["metadata"]) == (members["jpg"], True)


def test_plain_fields_lose_a_position_and_nothing_else(run):
    position = {"latitude": 48.31337, "decimalLongitude": "-2.31337", "latlng": [48.31337, 2]}
    others = {"lat": "canis", "long": "3 dogs", "lng": "en", "flat": 1.5, "city": "Paris"}
    fields = position | others | {"geo": json.dumps({"lat": 48.31337, "lon": 2, "zoom": 3})}
    metadata = exported(run, {"jpg": jpeg(1), "txt": "a dog", "json": fields})["json"]["metadata"]
    assert json.loads(metadata) == others | {"geo": '{"zoom": 3}'}


def test_output_of_an_earlier_revision_is_brought_up_to_date(run, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("capfilt.pipeline.export.worker.REVISION", 0)
        earlier.setattr("capfilt.pipeline.export.carried.without_location", lambda data: data)
        exported(run, with_positions())
    assert has_position(output(run))
    assert capfilt.export(run).complete
    assert (has_position(output(run)), capfilt.verify(run).problems) == (False, {})


def test_what_cleaning_removed_does_not_come_back(run):
    text = "A <b>café</b> table. Call +1 415 555 0134"
    fields = {
        "caption": text,
        "post": {"body": f"New! {text}"},
        "seller": "+1 415 555 0134",
        "n": 1,
    }
    members = {"jpg": jpeg(1), "txt": text, "json": fields, "meta.json": fields, "note": text}
    sample = exported(run, members, clean_text=True)
    left = sample["txt"].decode()
    expected = {"caption": left, "post": {"body": f"New! {left}"}, "seller": "", "n": 1}
    assert json.loads(sample["json"]["metadata"]) == json.loads(sample["meta.json"]) == expected
    assert (b"555 0134" in output(run), sample["note"].decode()) == (False, left)


@pytest.mark.parametrize(
    "said", [("drop", "Jo Doe, at home."), ("edit", "A man", "Jo Doe, at home.")]
)
def test_what_a_correction_removed_does_not_come_back(run, said):
    texts = ["Jo Doe, at home.", "A sofa."]
    fields = {"captions": texts, "tokens": [["jo", "doe", "at", "home"], ["a", "sofa"]]}
    exported(run, {"jpg": jpeg(1), "json": fields})
    add_corrections(Location.of(run), [Correction(checksum(jpeg(1)), *said)])
    capfilt.export(run)
    metadata = json.loads(tar_samples(run / "webdataset")[0]["json"]["metadata"])
    assert metadata == {"captions": ["", "A sofa."], "tokens": [[], ["a", "sofa"]]}
    assert b"Doe" not in output(run)


def test_the_numbers_of_a_removed_text_stay_in_dates_and_urls(run):
    fields = {"taken": "2019-05-04", "url": "https://example.com/dog-123456789.jpg"}
    text = "<b>A dog</b> on 2019-05-04, photo 123456789"
    members = {"jpg": jpeg(1), "txt": text, "json": fields}
    exported(run, members)
    capfilt.correct(run, write="A dog")
    capfilt.export(run)
    assert json.loads(tar_samples(run / "webdataset")[0]["json"]["metadata"]) == fields


def captioned(format, text):
    """A picture that has the text wherever its format can."""
    tags = Image.Exif()
    tags.update({Base.Artist: "A. Photographer", Base.ImageDescription: text})
    tags[Base.XPComment] = text.encode("utf-16-le")
    tags[IFD.Exif] = {Base.UserComment: b"ASCII\0\0\0" + text.encode()}
    caption = f"<dc:description><rdf:Alt><rdf:li>{text}</rdf:li></rdf:Alt></dc:description>"
    xmp = test_location.XMP.replace(b"\n<exif:", f"{caption}<exif:".encode())
    records = b"\x1c\x02\x78" + len(text).to_bytes(2) + text.encode() + b"\x1c\x02\x50\0\x06Byline"
    iptc = b"Photoshop 3.0\08BIM\x04\x04\0\0" + len(records).to_bytes(4) + records
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", xmp, zip=True)
    texts.add_text("Description", text, zip=True)
    extra = b"\xff\xed" + (len(iptc) + 2).to_bytes(2) + iptc
    return encode(picture(1), format, exif=tags.tobytes(), xmp=xmp, extra=extra, pnginfo=texts)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_removed_caption_leaves_the_picture_itself(run, format):
    photo = captioned(format, "Jo Doe, at home")
    kept = exported(run, {"jpg": photo}, text_field="embedded")["jpg"]
    assert captions_in(kept) == captions_in(photo) != {}
    capfilt.correct(run, find="Jo Doe", replace="A man")
    capfilt.export(run)
    image = Image.open(io.BytesIO(written := tar_samples(run / "webdataset")[0]["jpg"]))
    assert b"Doe" not in output(run).replace(b"\0", b"") + repr(image.info).encode()
    assert (image.getexif()[Base.Artist], b"CC BY" in image.info["xmp"]) == (
        "A. Photographer",
        True,
    )
    assert (b"Byline" in written, captions_in(written)) == (format == "JPEG", {})
    assert image.tobytes() == Image.open(io.BytesIO(photo)).tobytes()
