import io

import numpy as np
import pytest
from PIL import Image

from capfilt.errors import UnusableSample
from capfilt.io import images
from tests.helpers import encode, jpeg, picture, png_claiming

UPRIGHT = picture(1, (160, 96))


def assert_looks_like(image, expected):
    assert (image.mode, image.size) == ("RGB", expected.size)
    assert np.abs(np.asarray(image, float) - np.asarray(expected.convert("RGB"))).mean() < 5


def turned(orientation, format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    undo = {6: Image.Transpose.ROTATE_90, 8: Image.Transpose.ROTATE_270}
    stored = UPRIGHT.transpose(undo.get(orientation, images.UPRIGHT[orientation]))
    return encode(stored, format, exif=exif, quality=95)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF"])
def test_formats(format):
    assert_looks_like(
        images.decode(
            encode(UPRIGHT, format, quality=95) if format != "TIFF" else encode(UPRIGHT, format)
        ),
        UPRIGHT,
    )


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_rotation_is_applied_for_the_model_and_the_export(orientation, format):
    data = turned(orientation, format)
    assert_looks_like(images.decode(data), UPRIGHT)
    exported, suffix = images.for_export(data, jpeg_only=False)
    shown = Image.open(io.BytesIO(exported))
    assert (suffix, shown.format, dict(shown.getexif())) == ("jpg", "JPEG", {})
    assert np.abs(np.asarray(shown, float) - np.asarray(UPRIGHT)).mean() < 8


def test_a_rotated_tiff_is_turned_once():
    stored = encode(UPRIGHT.transpose(Image.Transpose.ROTATE_90), "TIFF", tiffinfo={0x0112: 6})
    assert_looks_like(images.decode(stored), UPRIGHT)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff\xff\xff\x7f"])
def test_corrupt_exif(exif):
    assert_looks_like(images.decode(encode(UPRIGHT, exif=exif, quality=95)), UPRIGHT)


@pytest.mark.parametrize(
    ("mode", "format"), [("CMYK", "JPEG"), ("L", "JPEG"), ("P", "PNG"), ("1", "PNG")]
)
def test_colour_modes(mode, format):
    converted = UPRIGHT.convert(mode)
    assert_looks_like(images.decode(encode(converted, format, quality=95)), converted)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_16_bit_is_scaled_not_clipped(format):
    grey = UPRIGHT.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert_looks_like(images.decode(encode(deep, format)), grey)


@pytest.mark.parametrize(
    "data",
    [
        encode(Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "PNG"),
        encode(Image.new("LA", (4, 4), (0, 0)), "PNG"),
        encode(Image.new("P", (4, 4), 0), "GIF", transparency=0),
    ],
)
def test_transparency_is_white(data):
    assert images.decode(data).getcolors() == [(16, (255, 255, 255))]


def test_an_animation_shows_its_first_frame():
    data = encode(UPRIGHT, "GIF", save_all=True, append_images=[picture(2)])
    assert_looks_like(images.decode(data), UPRIGHT)


@pytest.mark.parametrize(
    "data",
    [b"", jpeg(0)[:-40], b"<html>404</html>", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"],
)
def test_what_is_no_image_has_a_reason(data):
    with pytest.raises(UnusableSample, match="unreadable image"):
        images.decode(data)


@pytest.mark.parametrize("size", [(101, 100), (60_000, 60_000), (70_000, 1)])
def test_size_is_refused_from_the_header(size):
    with pytest.raises(UnusableSample, match="--max-pixels"):
        images.decode(png_claiming(*size), max_pixels=10_000 if size[1] > 1 else 10**6)


@pytest.mark.parametrize(("format", "suffix"), [("JPEG", "jpg"), ("PNG", "png"), ("WEBP", "webp")])
def test_common_formats_are_copied_unless_jpeg_is_demanded(format, suffix):
    data = encode(UPRIGHT, format)
    assert images.for_export(data, jpeg_only=False) == (data, suffix)
    converted, _ = images.for_export(data, jpeg_only=True)
    assert Image.open(io.BytesIO(converted)).format == "JPEG"
    assert (converted == data) == (format == "JPEG")
