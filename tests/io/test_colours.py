"""The models, and a trainer, see the colours that a viewer shows."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw

from capfilt.io import codecs, images
from capfilt.io.erasing import png_chunk
from capfilt.io.looks import is_blank
from tests.helpers import encode, picture

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_IS_GREEN = SRGB.replace(b"rXYZ", b"tmp_").replace(b"gXYZ", b"rXYZ").replace(b"tmp_", b"gXYZ")
RED, RAMP = Image.new("RGB", (32, 16), "red"), np.tile(np.linspace(0, 1, 64), (16, 1))


def exif(**tags):
    block = Image.Exif()
    block.update({getattr(images.ExifTags.Base, name): value for name, value in tags.items()})
    return block.tobytes()


def written(data, jpeg_only=False):
    return Image.open(io.BytesIO(images.for_export(data, jpeg_only=jpeg_only)[0]))


def assert_seen_as(data, expected, jpeg_only=False):
    for image in (images.decode(data), written(data, jpeg_only).convert("RGB")):
        assert np.abs(np.asarray(image, float) - expected).mean() < 2


@pytest.mark.parametrize(
    ("image", "format", "options"),
    [
        (RED, "JPEG", {"exif": exif(Orientation=6)}),
        (RED, "TIFF", {}),
        (RED, "AVIF", {}),
        (RED.quantize(), "PNG", {}),
        (RED.convert("RGBA"), "WEBP", {"lossless": True}),
    ],
)
def test_a_profile_is_applied_to_what_is_encoded_anew(image, format, options):
    data = encode(image, format, icc_profile=RED_IS_GREEN, **options)
    assert_seen_as(data, (0, 255, 0), jpeg_only=True)
    assert "icc_profile" not in written(data, jpeg_only=True).info


def test_a_copy_keeps_its_profile_and_a_flattened_picture_needs_none():
    data = encode(RED.convert("RGBA"), "PNG", icc_profile=RED_IS_GREEN)
    assert images.for_export(data, jpeg_only=False)[0] == data
    data = encode(Image.new("RGBA", (8, 8), (255, 0, 0, 128)), "PNG", icc_profile=RED_IS_GREEN)
    assert_seen_as(data, (127, 255, 127))
    assert "icc_profile" not in written(data).info


@pytest.mark.parametrize(("mode", "profile"), [("RGB", SRGB), ("RGB", b"junk"), ("L", SRGB)])
def test_a_profile_that_says_nothing_changes_nothing(mode, profile):
    data = encode(image := picture(1).convert(mode), "PNG", icc_profile=profile)
    assert images.decode(data).tobytes() == image.convert("RGB").tobytes()


def logo(colour, hidden=(255, 255, 255, 0), dot=None):
    image = Image.new("RGBA", (96, 96), hidden)
    ImageDraw.Draw(image).ellipse((20, 20, 70, 70), outline=colour, width=6)
    if dot:
        image.paste(dot, (44, 44, 50, 50))
    return image


@pytest.mark.parametrize(
    ("image", "corner"),
    [
        (logo("white"), 128),
        (logo("white", (0, 0, 0, 0)).convert("LA"), 128),
        (logo("white", (0, 0, 0, 0), dot="red").quantize(), 128),
        (logo("black", (0, 0, 0, 0)), 255),
    ],
)
def test_a_logo_stands_out_from_its_backdrop(image, corner):
    seen = images.decode(data := encode(image, "PNG"))
    assert (seen.getpixel((0, 0)), is_blank(seen)) == ((corner,) * 3, False)
    assert_seen_as(data, np.asarray(seen))


@pytest.mark.parametrize(
    ("format", "kind", "least", "most"),
    [
        ("PNG", np.uint16, 0, 4095),
        ("PNG", np.uint16, 0, 1023),
        ("TIFF", np.uint16, 0, 4095),
        ("TIFF", np.int32, 0, 255),
        ("TIFF", np.int32, 0, 2**30),
        ("TIFF", np.int32, -1000, 3000),
        ("TIFF", np.float32, 0, 4095),
    ],
)
def test_deep_grey_uses_the_whole_range(format, kind, least, most):
    image = Image.fromarray((least + RAMP * (most - least)).astype(kind))
    assert_seen_as(encode(image, format), 255 * RAMP[..., None])


@pytest.mark.parametrize("most", [4095, 65535])
def test_deep_colour_uses_the_whole_range(most):
    ramp = np.dstack([RAMP, RAMP[:, ::-1], RAMP / 2])
    rows = b"".join(b"\0" + row.tobytes() for row in (ramp * most).astype(">u2"))
    head = struct.pack(">IIBBBBB", 64, 16, 16, 2, 0, 0, 0)
    chunks = {b"IHDR": head, b"IDAT": zlib.compress(rows), b"IEND": b""}
    data = codecs.PNG_SIGNATURE + b"".join(map(png_chunk, chunks, chunks.values()))
    assert_seen_as(data, 255 * ramp)


def test_credits_outlast_a_new_encoding():
    xmp = b'<rdf:Description tiff:Orientation="6" dc:rights="CC BY"/>'
    tags = exif(Orientation=6, Artist="Zoë".encode(), Copyright="CC BY")
    image = written(encode(RED, exif=tags, xmp=xmp))
    assert (image.size, images.orientation(image)) == ((16, 32), 1)
    assert "Zoë".encode() in image.info["exif"]
    assert b"CC BY" in image.info["exif"]
    assert b"CC BY" in image.info["xmp"]


def test_a_tiff_may_state_one_depth_for_all_colours():
    tiff = encode(RED, "TIFF")
    at = tiff.index(struct.pack("<HHI", 258, 3, 3))
    tiff = tiff[:at] + struct.pack("<HHII", 258, 3, 1, 8) + tiff[at + 12 :]
    with images.decoded(tiff) as image:
        assert image.tobytes() == RED.tobytes()
