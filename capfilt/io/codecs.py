"""What Pillow can't open as it is: HEIC, JPEG XL, 16-bit colour, and very large PNG metadata."""

import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from PIL import Image, TiffImagePlugin

NEEDS_CODECS = "HEIC or JPEG XL; install the extra `codecs`"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_METADATA = (b"iCCP", b"tEXt", b"zTXt", b"iTXt")
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
JXL_STREAM, JXL_CONTAINER = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
JXL_SIDE_BITS = (9, 13, 18, 30)
JXL_ASPECTS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}


def plugin_format(data: bytes) -> str | None:
    """Pillow's name for the format of these bytes, if it takes a plug-in."""
    if data.startswith((JXL_STREAM, JXL_CONTAINER)):
        return "JXL"
    is_heic = data[4:8] == b"ftyp" and data[8:12] in HEIC_BRANDS and b"avif" not in data[12:40]
    return "HEIF" if is_heic else None


@cache
def has_plugins() -> bool:
    with suppress(ImportError):
        import pillow_heif
        import pillow_jxl  # noqa: F401  It registers itself.

        pillow_heif.register_heif_opener()
        return True
    return False


def jxl_size(data: bytes) -> tuple[int, int]:
    """Read the size from the header. The plug-in would decode the whole picture to tell it."""
    start = jxl_stream_start(data) + len(JXL_STREAM)
    header = int.from_bytes(data[start : start + 10], "little")

    def take(bits: int) -> int:
        nonlocal header
        header, value = divmod(header, 2**bits)
        return value

    def side() -> int:
        return 8 * (1 + take(5)) if is_small else 1 + take(JXL_SIDE_BITS[take(2)])

    is_small = take(1)
    height, aspect = side(), JXL_ASPECTS.get(take(3))
    return height * aspect[0] // aspect[1] if aspect else side(), height


def jxl_stream_start(data: bytes) -> int:
    at = 0
    while data.startswith(JXL_CONTAINER):
        size, kind = struct.unpack_from(">I4s", data, at)
        size, head = (struct.unpack_from(">Q", data, at + 8)[0], 16) if size == 1 else (size, 8)
        if kind in (b"jxlc", b"jxlp"):  # The whole stream, or its first part after a counter.
            return at + head + 4 * (kind == b"jxlp")
        at += max(size, head)
    return at


def has_16_bit_colour(image: Image.Image, data: bytes) -> bool:
    if data.startswith(PNG_SIGNATURE):
        return data[24:26] in (b"\x10\x02", b"\x10\x06")  # Its depth, and RGB or RGBA.
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return False
    return 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())


def with_other_byte_order(unloaded: Any) -> Image.Image:
    def swapped(mode: str) -> str:
        is_big = mode.endswith("B") or (mode.endswith("N") and sys.byteorder == "big")
        return mode[:-1] + ("L" if is_big else "B")

    def changed(arguments: Any) -> Any:
        is_alone = isinstance(arguments, str)
        return swapped(arguments) if is_alone else (swapped(arguments[0]), *arguments[1:])

    unloaded.tile = [tile._replace(args=changed(tile.args)) for tile in unloaded.tile]
    return unloaded


def without_metadata(png: bytes) -> bytes:
    """Remove the colour profile and texts. Pillow refuses a PNG if one is over a megabyte."""
    return PNG_SIGNATURE + b"".join(c for c in png_chunks(png) if c[4:8] not in PNG_METADATA)


def png_chunks(png: bytes) -> Iterator[bytes]:
    at = len(PNG_SIGNATURE)
    while at < len(png):
        end = at + int.from_bytes(png[at : at + 4]) + 12  # Its length, type and CRC.
        yield png[at:end]
        at = end
