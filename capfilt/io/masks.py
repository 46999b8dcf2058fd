"""Turns the masks and depth maps that go with a picture, when EXIF turns that."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image

from capfilt.errors import UnusableSample
from capfilt.io import images

NPY_SIGNATURE = b"\x93NUMPY"
ASPECT_TOLERANCE = 0.02
QUARTER_TURNS = [images.UPRIGHT[orientation] for orientation in (5, 6, 7, 8)]
# Any other format is saved without loss as it is.
SAVING: dict[str, dict[str, int]] = {
    "JPEG": {"quality": 95},
    "WEBP": {"lossless": True},
    "AVIF": {"quality": 100},
}


def turned_with(picture: bytes, files: dict[str, bytes]) -> dict[str, bytes]:
    """Turn those of the files that lie on the picture's pixels as they are stored."""
    if not files:
        return files
    stored = images.measured(picture)[1] or images.loaded(picture)[0]
    # Pillow turns a TIFF as it loads it, so whoever drew its mask has seen it upright.
    turn = None if stored.format == "TIFF" else images.upright_turn(stored)
    if turn is None:
        return files
    return {name: turned(data, turn, stored.size) for name, data in files.items()}


def turned(data: bytes, turn: Image.Transpose, size: tuple[int, int]) -> bytes:
    with suppress(UnusableSample), images.as_unusable():  # Most files are no masks.
        if data.startswith(NPY_SIGNATURE):
            return turned_array(data, turn, size)
        if lies_on(images.measured(data)[0], size, turn):
            mask, buffer = images.loaded(data)[0], io.BytesIO()
            own_turn = images.upright_turn(mask)
            upright = mask.transpose(turn if own_turn is None else own_turn)
            upright.save(
                buffer, mask.format, exif=b"", xmp=b"", **SAVING.get(mask.format or "", {})
            )
            return buffer.getvalue()
    return data


def turned_array(data: bytes, turn: Image.Transpose, size: tuple[int, int]) -> bytes:
    """Any array of height by width, perhaps with channels."""
    array = np.load(io.BytesIO(data), allow_pickle=False)
    if array.shape[:2] != size[::-1]:
        return data
    places = np.arange(size[0] * size[1], dtype=np.int32).reshape(size[::-1])
    order = np.asarray(Image.fromarray(places).transpose(turn))
    np.save(buffer := io.BytesIO(), array.reshape(-1, *array.shape[2:])[order])
    return buffer.getvalue()


def lies_on(mask: tuple[int, int], picture: tuple[int, int], turn: Image.Transpose) -> bool:
    """A mask of another size counts only if its shape shows that it is not upright already."""
    aspect = picture[0] / picture[1]
    fits, fits_turned = (
        abs(mask[0] / mask[1] / wanted - 1) <= ASPECT_TOLERANCE for wanted in (aspect, 1 / aspect)
    )
    return mask == picture or (fits and not fits_turned and turn in QUARTER_TURNS)
