"""Decodes image bytes as a viewer would, and prepares them for models and for the output."""

import hashlib
import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from capfilt.errors import UnusableSample
from capfilt.io import codecs, colours, credits

Pixels = NDArray[np.uint8]
ImageLike = Image.Image | bytes | str | os.PathLike[str]

SUFFIXES = (
    *("jpg", "jpeg", "jfif", "png", "webp", "avif", "gif", "bmp", "tif", "tiff"),
    *("heic", "heif", "jxl"),
    "svg",  # Not readable, but a picture: it is dropped, not overlooked.
)
# Pillow knows more, but some of the others (EPS) hand the bytes to another program.
READ_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
COPIED_FORMATS = {"JPEG": "jpg", "MPO": "jpg", "PNG": "png", "WEBP": "webp"}
PILLOW_MAX_PIXELS = 178_956_970
PIXELS_AT_ONCE = 128_000_000
STRIP_ROWS = 256
# Data of up to 14 bits has no greater high byte.
DARKEST_HIGH_BYTE = 63
JPEG_MAX_SIDE = 65_500
LEAST_SIDE, GREATEST_ASPECT = 16, 20
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def checksum(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


class PixelBudget:
    """Makes threads wait while others hold too many pixels. One picture alone may always go."""

    def __init__(self, most: int) -> None:
        self.most, self.held, self.changed = most, 0, threading.Condition()

    @contextmanager
    def room_for(self, pixels: int) -> Iterator[None]:
        with self.changed:
            self.changed.wait_for(lambda: not self.held or self.held + pixels <= self.most)
            self.held += pixels
        try:
            yield
        finally:
            with self.changed:
                self.held -= pixels
                self.changed.notify_all()


BUDGET = PixelBudget(PIXELS_AT_ONCE)


@contextmanager
def decoded(data: bytes, max_pixels: int = PILLOW_MAX_PIXELS) -> Iterator[Image.Image]:
    """Decode the picture. Its pixels count against the threads' budget until the block ends."""
    with as_unusable():
        (width, height), unloaded = measured(data)
        if width * height > max_pixels or max(width, height) > JPEG_MAX_SIDE:
            raise Image.DecompressionBombError
    with BUDGET.room_for(width * height):
        with as_unusable():
            image = as_viewed(in_full_depth(unloaded or loaded(data)[0], data))
        yield image


def decode(data: bytes, max_pixels: int = PILLOW_MAX_PIXELS) -> Image.Image:
    with decoded(data, max_pixels) as image:
        return image


@contextmanager
def as_unusable() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise UnusableSample("image over --max-pixels") from None
    except (MemoryError, UnusableSample):  # The first is the machine's fault, not the sample's.
        raise
    except Exception:  # Damaged bytes make Pillow raise nearly anything.
        raise UnusableSample("unreadable image") from None


def header(data: bytes) -> Image.Image:
    plugin = codecs.plugin_format(data)
    if plugin and not codecs.has_plugins():
        raise UnusableSample(codecs.NEEDS_CODECS)
    return Image.open(io.BytesIO(data), formats=(plugin,) if plugin else READ_FORMATS)


def measured(data: bytes) -> tuple[tuple[int, int], Image.Image | None]:
    """Read the size without decoding. Also return the picture, if it was opened unchanged."""
    if data.startswith(codecs.PNG_SIGNATURE):
        return header(codecs.without_metadata(data)).size, None
    if codecs.plugin_format(data) == "JXL":
        return codecs.jxl_size(data), None
    return (image := header(data)).size, image


def loaded(data: bytes) -> tuple[Image.Image, bytes]:
    """The picture, and the bytes that Pillow could read it from."""
    try:
        (image := header(data)).load()
    except ValueError:
        if not data.startswith(codecs.PNG_SIGNATURE):
            raise
        (image := header(data := codecs.without_metadata(data))).load()
    return image, data


def opened(picture: ImageLike) -> Image.Image:
    if isinstance(picture, Image.Image):
        return as_viewed(picture)
    return decode(picture if isinstance(picture, bytes) else Path(picture).read_bytes())


def in_full_depth(image: Image.Image, data: bytes) -> Image.Image:
    """Pillow keeps the high bytes of 16-bit colour, which are nearly black if the data has only 12
    bits. It gives the low bytes if it is told the wrong byte order."""
    if not (image.mode in ("RGB", "RGBA") and codecs.has_16_bit_colour(image, data)):
        return image
    high = np.asarray(image)
    if high[..., :3].max() > DARKEST_HIGH_BYTE:
        return image
    low = np.asarray(codecs.with_other_byte_order(header(data)))
    values = high[..., :3].astype(np.uint16) << 8 | low[..., :3]
    mended = Image.fromarray(np.dstack([colours.scaled(values), high[..., 3:]]))
    mended.info = image.info
    return mended


def as_viewed(image: Image.Image) -> Image.Image:
    """Make the picture upright, 8-bit sRGB and opaque. An animation gives its first frame."""
    image.load()
    turn, profile = upright_turn(image), image.info.get("icc_profile")
    if colours.is_deep(image):
        image = colours.in_8_bits(image)
    if image.has_transparency_data:
        overlay = image if image.mode == "RGBA" else image.convert("RGBA")
        opaque = colours.in_srgb(image if image.mode == "LA" else overlay, profile)
        image = colours.flattened(opaque, overlay, colours.backdrop(overlay))
    else:
        image = colours.in_srgb(image, profile)
    return image if turn is None else image.transpose(turn)


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    return UPRIGHT.get(orientation(image) or 1)


def orientation(image: Image.Image) -> int | None:
    """The EXIF orientation, or None if the EXIF block is corrupt."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return None


def squash(image: Image.Image, size: int) -> Pixels:
    """[size, size, 3], resized as BLIP was trained: bicubic, and with no regard to aspect."""
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))


@dataclass(frozen=True)
class Squash:
    """BLIP's view of an image."""

    size: int

    def __call__(self, image: Image.Image) -> Pixels:
        return squash(image, self.size)


def within(image: Image.Image, longest: int) -> Image.Image:
    """Shrink to fit `longest`. A speck or a thin line, on which processors fail, is stretched."""
    scale = min(1, longest / max(image.size))
    least = max(LEAST_SIDE, max(image.size) * scale / GREATEST_ASPECT)
    width, height = (round(max(least, side * scale)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def for_export(data: bytes, *, jpeg_only: bool, keep_alpha: bool = False) -> tuple[bytes, str]:
    """Bytes that any loader shows as the model saw them, and their true suffix."""
    image, data = loaded(data) if data.startswith(codecs.PNG_SIGNATURE) else (header(data), data)
    suffix = COPIED_FORMATS.get(image.format or "")
    if not suffix or (jpeg_only and suffix != "jpg") or orientation(image) not in (0, 1):
        return encoded_anew(in_full_depth(image, data), "JPEG"), "jpg"
    if not keep_alpha:
        whole = in_full_depth(image, data)
        if whole is not image or is_spoilt_by_convert(image):
            return encoded_anew(whole, "PNG"), "png"
    return data, suffix


def is_spoilt_by_convert(image: Image.Image) -> bool:
    """Whether `convert("RGB")` would clip its values, or show what its alpha channel hides."""
    if colours.is_deep(image) or not image.has_transparency_data:
        return colours.is_deep(image)
    overlay = image if image.mode == "RGBA" else image.convert("RGBA")
    backdrop = colours.backdrop(overlay)
    tops = range(0, image.height, STRIP_ROWS)  # In strips, to spare memory.
    strips = (overlay.crop((0, y, image.width, min(y + STRIP_ROWS, image.height))) for y in tops)
    return any(
        colours.flattened(strip, strip, backdrop).tobytes() != strip.convert("RGB").tobytes()
        for strip in strips
    )


def encoded_anew(image: Image.Image, format: str) -> bytes:
    options = credits.save_options(image, format)
    viewed = as_viewed(image)
    viewed.info = {}  # Pillow would save the profile in it, which no longer fits the pixels.
    return encoded(viewed, format, quality=95, **options)


def encoded(image: Image.Image, format: str, **options: Any) -> bytes:
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()
