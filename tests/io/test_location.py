"""A GPS position leaves a file, and nothing else does."""

import io
import random
import struct

import pytest
from PIL import Image, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from capfilt.io import codecs
from capfilt.io.erasing import without_location
from tests.helpers import encode, jpeg, picture

MINUTES = 31337
XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF><rdf:Description dc:rights="CC BY"
 exif:GPSLatitude="48,31337N" drone-dji:GpsLongtitude='2.31337'
 drone-dji:LRFTargetLat="48.31337">
<exif:GPSLongitude>2,31337E</exif:GPSLongitude></rdf:Description></rdf:RDF></x:xmpmeta>"""


def exif(order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags.update({Base.Artist: "A. Photographer", Base.XPAuthor: b"A\0"})
    tags[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (48, MINUTES, 0)}
    return tags.tobytes()


def has_position(data):
    spellings = (b"31337", *(struct.pack(f"{order}I", MINUTES) for order in "<>"))
    return any(spelling in data for spelling in spellings)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "HEIF"])
@pytest.mark.parametrize("order", "<>")
def test_the_position_goes_and_the_rest_stays(format, order):
    assert codecs.has_plugins()
    data = encode(picture(1), format, exif=exif(order), xmp=XMP)
    clean = without_location(data)
    assert (has_position(data), has_position(clean), b"CC BY" in clean) == (
        True,
        False,
        XMP in data,
    )
    before, after = (Image.open(io.BytesIO(file)) for file in (data, clean))
    assert dict(after.getexif()) == {k: v for k, v in before.getexif().items() if k != IFD.GPSInfo}
    assert after.tobytes() == before.tobytes()


def test_pictures_and_videos_within_a_picture_lose_theirs():
    frames = encode(picture(1), "MPO", save_all=True, append_images=[picture(2)], exif=exif())
    video = b"\0\0\0\x20moov\xa9xyz\0\x12\x15\xc7+48.31337+002.3522/"
    clean = without_location(frames + encode(picture(3), exif=exif(">")) + video)
    assert not has_position(clean)
    (image := Image.open(io.BytesIO(clean))).seek(1)
    assert image.tobytes() == Image.open(io.BytesIO(jpeg(2))).tobytes()


@pytest.mark.parametrize("compressed", [False, True])
def test_the_texts_of_a_png(compressed):
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", XMP, zip=compressed)
    texts.add_text("Raw profile type exif", f"\nexif\n{len(exif())}\n{exif().hex()}\n", compressed)
    texts.add_text("exif:GPSLatitude", "48/1, 31337/1, 0/1")
    image = Image.open(io.BytesIO(without_location(encode(picture(1), "PNG", pnginfo=texts))))
    assert (b"CC BY" in image.info["xmp"], has_position(str(image.text).encode())) == (True, False)
    assert {*image.getexif()} == {Base.Artist, Base.XPAuthor}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_picture_without_one_keeps_its_bytes(format):
    data = encode(picture(1), format) + b"a trailer"
    assert without_location(data) == data


def test_damaged_exif_never_leads_into_the_pixels():
    rng, pixels = random.Random(0), jpeg(1)[jpeg(1).index(b"\xff\xdb") :]
    for _ in range(500):
        damaged = bytearray(exif()[: rng.randrange(20, 200)])
        for _ in range(3):
            damaged[rng.randrange(10, len(damaged))] = rng.randrange(256)
        data = encode(picture(1), exif=bytes(damaged))
        assert (clean := without_location(data)).endswith(pixels)
        assert len(clean) == len(data)
