"""What can be told of a picture with no model: whether it is blank, and how sharp it is."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

# These are in levels of 255.
FAINTEST_MARK = 9  # What JPEG makes of a flat colour stays closer to it than this.
STRONGEST_GRAIN = 7
FAINTEST_SHADING = 7
PLAINLY_DIFFERENT = 96

PATCH = 16  # JPEG's largest block, and so the furthest that an edge can ring.
PADDINGS = (255, 0)
NARROWEST_BAND = 1 / 16  # Of the side. A narrower band is a line that somebody drew.
SHARPNESS_SIDE = 224
RINGING = 10  # Pixels next to a margin that say nothing of the picture.


def is_blank(image: Image.Image) -> bool:
    """Whether the picture is one flat colour, alone or padded to a square."""
    # Nearly every photo is let go after a look at 256 of its pixels.
    glance = np.asarray(image.resize((16, 16), Image.Resampling.NEAREST))
    even_rows, even_columns = (np.ptp(glance, axis).max() < PLAINLY_DIFFERENT for axis in (1, 0))
    if even_rows and even_columns and is_flat(image):
        return True
    if image.width != image.height:
        return False
    return bool(
        (even_rows and is_padded_band(image))
        or (even_columns and is_padded_band(image.transpose(Image.Transpose.TRANSPOSE)))
    )


def is_flat(image: Image.Image) -> bool:
    """Whether no pixel stands out, as a star would, and no patch is shaded, as fog is."""
    for counts in np.reshape(image.histogram(), (3, 256)):
        # About a thousand pixels that stand for all, with every level that occurs among them.
        levels = np.repeat(np.arange(256), np.ceil(counts * 1000 / counts.sum()).astype(int))
        distances = np.abs(levels - np.median(levels))
        grain = np.quantile(distances, 0.75)
        if grain > STRONGEST_GRAIN or distances.max() >= FAINTEST_MARK + 6 * grain:
            return False
    across, down = (max(1, side // PATCH) for side in image.size)
    patches = np.asarray(image.resize((across, down), Image.Resampling.BOX))
    return bool(np.ptp(patches, axis=(0, 1)).max() < FAINTEST_SHADING)


def is_padded_band(image: Image.Image) -> bool:
    """Whether a flat band lies across the middle, between white or black: img2dataset's padding."""
    rows = np.asarray(image.resize((1, image.height), Image.Resampling.BOX), dtype=int)[:, 0]
    from_padding = np.abs(rows - rows[0]).max(axis=1)
    from_middle = np.abs(rows - rows[len(rows) // 2]).max(axis=1)
    band = np.flatnonzero(from_middle < from_padding)
    if len(band) < NARROWEST_BAND * len(rows):
        return False
    top, bottom = band[0], band[-1] + 1
    if bottom - top != len(band) or abs(top + bottom - len(rows)) > 3:
        return False
    places = np.arange(len(rows))
    ringing = np.minimum(abs(places - top), abs(places - bottom)) <= PATCH
    if (np.minimum(from_padding, from_middle)[~ringing] >= FAINTEST_SHADING).any():
        return False
    if all(np.abs(rows[0] - padding).max() > 2 * FAINTEST_MARK for padding in PADDINGS):
        return False
    # Without the rows' own colours, only marks and grain are left.
    colours = Image.fromarray(rows.astype(np.uint8)[:, None])
    colours = colours.resize(image.size, Image.Resampling.NEAREST)
    return is_flat(ImageChops.subtract(image, colours, offset=128))


def sharpness(image: Image.Image) -> float:
    """How abrupt the edges are at about 224 px, from 0 to 1, whatever their contrast.

    The more blurred direction counts, since a shaken camera smears only one.
    """
    grey = without_borders(np.asarray(small_grey(image))).astype(np.float32)
    return min(abruptness(grey), abruptness(grey.T))


def small_grey(image: Image.Image) -> Image.Image:
    """Shrink the green channel, which is most of the brightness, by sampling its pixels.

    A proper resize would cost more than decoding.
    """
    scale = max(image.size) / SHARPNESS_SIDE
    if scale < 1.2:
        return image.getchannel("G")
    samples = min(4, max(2, int(scale / 2)))  # Along each side of a new pixel.
    width, height = (samples * max(1, round(side / scale)) for side in image.size)
    return image.resize((width, height), Image.Resampling.NEAREST).getchannel("G").reduce(samples)


def without_borders(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Cut off flat margins. Their inner edge would make a blurred, padded picture seem sharp."""
    return grey[inside(np.ptp(grey, axis=1)), inside(np.ptp(grey, axis=0))]


def inside(contrasts: NDArray[np.uint8]) -> slice:
    """Select the rows or columns between the flat margins, less those with JPEG's ringing."""
    varied = np.flatnonzero(contrasts >= FAINTEST_MARK)
    if not len(varied) or varied[0] == 0 == len(contrasts) - 1 - varied[-1]:
        return slice(None)
    edge = min(RINGING, (varied[-1] - varied[0]) // 8)
    return slice(varied[0] + edge, varied[-1] + 1 - edge)


def abruptness(grey: NDArray[np.float32]) -> float:
    """Compare how fast the brightness bends down the picture with how far it rises and falls."""
    steps = grey[1:] - grey[:-1]
    bends = (steps[1:] - steps[:-1]).ravel("K")
    rises = (grey[4:] - grey[:-4]).ravel("K")
    # Not `@`, for which BLAS would start threads of its own beside the decoding threads.
    bend, rise = (float(np.einsum("i,i", change, change)) for change in (bends, rises))
    # The last term is a level of noise, so that a nearly flat picture is not sharp.
    return float(np.sqrt(bend / (bend + rise + len(bends)))) if bend else 0.0
