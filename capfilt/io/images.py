"""Image bytes in: what a viewer would show, the model's pixels, or bytes for other trainers out."""

import hashlib
import io
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from capfilt.errors import UnusableSample

Pixels = NDArray[np.uint8]
ImageLike = Image.Image | bytes | str | os.PathLike[str]

SUFFIXES = (
    *("jpg", "jpeg", "jfif", "png", "webp", "avif", "gif", "bmp", "tif", "tiff"),
    *(
        "heic",
        "heif",
        "jxl",
        "svg",
    ),  # Not readable, but pictures: they are dropped, not overlooked.
)
# Pillow knows more, but some of the others (EPS) hand the bytes to another program.
READ_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
COPIED_FORMATS = {"JPEG": "jpg", "MPO": "jpg", "PNG": "png", "WEBP": "webp"}
PILLOW_MAX_PIXELS = 178_956_970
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


def decode(data: bytes, max_pixels: int = PILLOW_MAX_PIXELS) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data), formats=READ_FORMATS)
        if image.width * image.height > max_pixels or max(image.size) > JPEG_MAX_SIDE:
            raise Image.DecompressionBombError
        return as_viewed(image)
    except Image.DecompressionBombError:
        raise UnusableSample("image over --max-pixels") from None
    except MemoryError:
        raise  # The machine's fault, not the sample's.
    except Exception:  # Damaged bytes make Pillow raise nearly anything.
        raise UnusableSample("unreadable image") from None


def opened(picture: ImageLike) -> Image.Image:
    if isinstance(picture, Image.Image):
        return as_viewed(picture)
    return decode(picture if isinstance(picture, bytes) else Path(picture).read_bytes())


def as_viewed(image: Image.Image) -> Image.Image:
    """Upright, 8-bit RGB, on white; the first frame of an animation."""
    image.load()
    turn = UPRIGHT.get(orientation(image) or 1)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        overlay = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(overlay, mask=overlay)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)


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
    """Shrunk to fit `longest`. A speck or a thin line, on which processors fail, is stretched."""
    scale = min(1, longest / max(image.size))
    least = max(LEAST_SIDE, max(image.size) * scale / GREATEST_ASPECT)
    width, height = (round(max(least, side * scale)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def for_export(data: bytes, *, jpeg_only: bool) -> tuple[bytes, str]:
    """Bytes that any loader shows as the model saw them, and their true suffix."""
    image = Image.open(io.BytesIO(data), formats=READ_FORMATS)
    suffix = COPIED_FORMATS.get(image.format or "")
    if suffix and (suffix == "jpg" or not jpeg_only) and orientation(image) in (0, 1):
        return data, suffix
    encoded = io.BytesIO()
    as_viewed(image).save(encoded, "JPEG", quality=95)
    return encoded.getvalue(), "jpg"
