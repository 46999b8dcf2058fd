"""What goes into the output beside a picture: its metadata and its extra files."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageOps

import capfilt
from capfilt.io.images import checksum
from capfilt.io.storage import Location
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


def test_output_of_an_earlier_revision_is_brought_up_to_date(run, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("capfilt.pipeline.export.worker.REVISION", 0)
        earlier.setattr("capfilt.pipeline.export.samples.without_location", lambda data: data)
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
