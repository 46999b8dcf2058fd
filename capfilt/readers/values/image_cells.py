"""The ways in which a table's cell points to an image, or holds one as text."""

import base64
import posixpath
import re
from typing import Any
from urllib.parse import unquote

from capfilt.errors import UnusableSample
from capfilt.io import images

SEVERAL_IMAGES = "the image field is a list of several images"
NO_PATH = "the image field holds neither a path nor base64"
LONGEST_PATH = 1024
POINTER_KEYS = ("path", "file_name", "filename", "url", "src", "image")
# How JPEG, PNG, WebP, GIF, BMP, TIFF and AVIF start in base64.
BASE64_IMAGE = re.compile(
    r"(?:data:[\w/+.=;-]{0,100};base64,"
    r"|(?=[/_]9j[/_]|iVBORw0K|UklGR|R0lGOD|Qk|SUkq|TU0A|AAAA.GZ0eX)(?=[\w/+=\r\n-]{64}))"
    r"([\w/+=\r\n-]*)",
    re.ASCII,
)
DATA_START = re.compile(r"""data:|(\[?\{'bytes': )?b['"]""")  # A data URI, or printed bytes.
NUMBERED_CAPTION = re.compile(r"#\d+$")  # Flickr8k's `a.jpg#0`


def pointer_in(cell: Any) -> str:
    """A path, a URL or base64, out of the list or object that it may be wrapped in."""
    if isinstance(cell, list):
        if len(cell) > 1:
            raise UnusableSample(SEVERAL_IMAGES)
        return pointer_in(cell[0]) if cell else ""
    if isinstance(cell, dict):
        if isinstance(data := cell.get("bytes"), str) and is_base64(data):
            return data
        if key := next((key for key in POINTER_KEYS if cell.get(key)), None):
            return pointer_in(cell[key])
        if any(cell.values()):
            raise UnusableSample(NO_PATH)
        return ""
    text = "" if cell is None else str(cell).strip()
    is_data = len(text) > LONGEST_PATH or (DATA_START.match(text) and not names_picture(text))
    if is_data and not is_base64(text):
        raise UnusableSample(NO_PATH)
    return text


def as_path(pointer: str) -> str:
    if pointer.startswith("file://"):
        pointer = unquote(pointer.removeprefix("file://").removeprefix("localhost"))
    if "#" in pointer and names_picture(pointer):
        pointer = NUMBERED_CAPTION.sub("", pointer)
    return posixpath.normpath(pointer.replace("\\", "/"))


def held_image(cell: Any) -> bytes:
    if not (found := BASE64_IMAGE.fullmatch(pointer_in(cell))):
        raise UnusableSample("no image")
    try:
        # This decoder takes both alphabets. Some writers leave the padding out.
        return base64.urlsafe_b64decode(found[1] + "==")
    except ValueError:
        raise UnusableSample("unreadable image") from None


def is_base64(text: str) -> bool:
    return bool(BASE64_IMAGE.fullmatch(text))


def is_web_address(value: Any) -> bool:
    return isinstance(value, str) and value.strip().startswith(("http://", "https://"))


def names_picture(text: str) -> bool:
    stem, _, suffix = text.strip().rpartition(".")
    is_picture = NUMBERED_CAPTION.sub("", suffix[:16]).lower() in images.SUFFIXES
    return bool(stem) and is_picture and not is_web_address(text)


def is_image(cell: Any) -> bool:
    """Whether a cell shows by itself, under any column name, that it is an image."""
    try:
        pointer = pointer_in(cell)
    except UnusableSample:
        return False
    return names_picture(pointer) or is_base64(pointer)
