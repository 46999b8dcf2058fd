"""Turns a decoded picture of any depth, colour space and transparency into 8-bit sRGB."""

import io
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageCms, TiffImagePlugin

# The brightest value of a mask, and of data of 4, 8, 10, 12, 14 and 16 bits.
WHITES = (1, *(2**bits - 1 for bits in (4, 8, 10, 12, 14, 16)))
WHITE, GREY = (255, 255, 255), (128, 128, 128)
NEARLY_WHITE, NEARLY_CLEAR = 230, 16
# A profile that moves no colour further than this is one of the many spellings of sRGB.
SAME_COLOUR = 2
UNSIGNED = (1,)


def is_deep(image: Image.Image) -> bool:
    """Whether Pillow holds it in more than 8 bits, which `convert` would clip."""
    return image.mode.startswith(("I", "F"))


def in_8_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    tags: Any = getattr(image, "tag_v2", None)
    if image.mode == "I" and tags and tags.get(TiffImagePlugin.SAMPLEFORMAT, UNSIGNED) == UNSIGNED:
        values = values.view(np.uint32)  # Pillow takes all of a TIFF's 32 bits for signed.
    return Image.fromarray(scaled(values))


def scaled(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Files seldom say how many of their bits are used, so the fewest that hold the values count.
    Values that fit no depth, such as negative ones, are stretched from the least to the most."""
    levels = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    least, most = float(levels.min()), float(levels.max())
    if least < 0 or most > (1 if values.dtype.kind == "f" else WHITES[-1]):
        levels -= least
        white = most - least or 1
    else:
        white = next(white for white in WHITES if most <= white)
    levels *= 255.999 / white
    return levels.astype(np.uint8)


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Return RGB, without any alpha. As in a viewer, a damaged or unfit profile is ignored."""
    mode = {"CMYK": "CMYK", "L": "L", "LA": "L"}.get(image.mode, "RGB")
    if profile and (transform := to_srgb(profile, mode)):
        return transform.apply(image if image.mode == mode else image.convert(mode))
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(32)
def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to do, as for most pictures that have a profile."""
    try:
        # Threads share it, which the library's cache of the last pixel would not allow.
        transform = ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,
        )
    except ImageCms.PyCMSError:
        return None
    bands = Image.getmodebands(mode)
    colours = np.stack(np.meshgrid(*[np.arange(0, 256, 51, dtype=np.uint8)] * bands), -1)
    probe = Image.frombytes(mode, (colours.size // bands, 1), colours.tobytes())
    moved = ImageChops.difference(transform.apply(probe), probe.convert("RGB"))
    return transform if np.asarray(moved).max() > SAME_COLOUR else None


def backdrop(overlay: Image.Image) -> tuple[int, int, int]:
    """White, unless the RGBA picture would vanish on it, as a white logo does."""
    visible = overlay.getchannel("A").point(lambda alpha: 255 * (alpha >= NEARLY_CLEAR))
    counts, pixels = overlay.convert("L").histogram(visible), overlay.width * overlay.height
    shown, white = sum(counts), sum(counts[NEARLY_WHITE:])
    is_all_white = 0 < white == shown < pixels
    # A white page with clear corners is no logo.
    is_mostly_white = white > 0.75 * shown and shown < 0.75 * pixels
    return GREY if is_all_white or is_mostly_white else WHITE


def flattened(colours: Image.Image, overlay: Image.Image, on: tuple[int, int, int]) -> Image.Image:
    image = Image.new("RGB", overlay.size, on)
    image.paste(colours, mask=overlay)
    return image
