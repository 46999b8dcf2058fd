"""Captions that photo libraries write inside a picture's file."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from PIL import ExifTags, Image, IptcImagePlugin

from capfilt.io import images
from capfilt.readers.values.structures import xmp_description

EMBEDDED = "embedded"
IPTC_CAPTION = (2, 120)
TAGS = ExifTags.Base
# Cameras and phones put their own name or their settings where the caption belongs.
BY_A_CAMERA = re.compile(
    r"(?is)[\w -]{0,30}(digital (still )?camera|\bdsc)|default|screenshot"
    r"|(created|processed) with .*|dcim\\.*"
    r"|(?: ?[\w.-]{1,40}+[:=][^;,]{0,40}+[;,]){3}.*"
)


def captions_in(data: bytes) -> dict[str, str]:
    """Return a picture's captions by where they stand. XMP comes first, since it is the newest."""
    found = {}
    with suppress(Exception):  # Damaged bytes make Pillow raise nearly anything.
        image = images.header(data)
        for place, read in PLACES.items():
            with suppress(Exception):
                texts = (text.strip("\0\ufeff \t\r\n") for text in read(image))
                found[place] = next(t for t in texts if t and not is_by_camera(t, image))
    return found


def is_by_camera(text: str, image: Image.Image) -> bool:
    camera = ""
    with suppress(Exception):
        camera = " ".join(str(exif_of(image).get(tag, "")) for tag in (TAGS.Make, TAGS.Model))
    is_its_name = set(text.lower().split()) <= set(camera.lower().replace("\0", " ").split())
    return is_its_name or bool(BY_A_CAMERA.fullmatch(text))


def exif_of(image: Image.Image) -> Image.Exif:
    """A PNG's own method would decode all of its pixels to look behind them."""
    return Image.Image.getexif(image)


def from_xmp(image: Image.Image) -> Iterator[str]:
    yield xmp_description(image.info["xmp"].strip(b"\0"))


def from_iptc(image: Image.Image) -> Iterator[str]:
    records = IptcImagePlugin.getiptcinfo(image) or {}  # type: ignore[arg-type]
    if isinstance(caption := records.get(IPTC_CAPTION), bytes):
        yield decoded(caption)


def from_exif(image: Image.Image) -> Iterator[str]:
    exif = exif_of(image)
    description = exif.get(TAGS.ImageDescription, "")  # Pillow has read its bytes as Latin-1.
    yield decoded(description.encode("latin-1") if isinstance(description, str) else description)
    yield bytes(exif.get(TAGS.XPComment, b"")).decode("utf-16-le")
    comment = exif.get_ifd(ExifTags.IFD.Exif).get(TAGS.UserComment, b"")
    if isinstance(comment, str):
        yield decoded(comment.encode("latin-1"))
    elif comment.startswith(b"UNICODE\0"):
        yield comment[8:].decode("utf-16-le" if exif.endian == "<" else "utf-16-be")
    else:
        yield decoded(comment.removeprefix(b"ASCII\0\0\0"))


def from_png(image: Image.Image) -> Iterator[str]:
    yield from (image.info.get(name, "") for name in ("Description", "parameters"))


def decoded(data: bytes) -> str:
    """EXIF and IPTC rarely name their encoding, and `--encoding` is for text files."""
    try:
        return data.decode()
    except UnicodeError:
        return data.decode("cp1252")


PLACES: dict[str, Callable[[Image.Image], Iterator[str]]] = {
    "xmp": from_xmp,
    "iptc": from_iptc,
    "exif": from_exif,
    "png": from_png,
}
