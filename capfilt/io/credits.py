"""What a picture that is encoded anew takes along from the metadata of the old one."""

import re
from contextlib import suppress
from typing import Any

from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD, Base

# EXIF's tags, each with PNG's word for the same.
CREDITS = {Base.Artist: "Author", Base.Copyright: "Copyright"}
XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation\s*(?:=\s*["']|>))\d""")
LONGEST_SEGMENT = 65_000


def save_options(old: Image.Image, format: str) -> dict[str, Any]:
    """Pillow's options to save an upright JPEG or PNG with the credits, position, XMP and IPTC."""
    options: dict[str, Any] = {}
    with suppress(Exception):  # Damaged EXIF makes Pillow raise nearly anything.
        if len(exif := kept_exif(old)) and len(block := exif.tobytes()) < LONGEST_SEGMENT:
            options["exif"] = block
    xmp = old.info.get("xmp")
    xmp = XMP_ORIENTATION.sub(rb"\g<1>1", xmp) if isinstance(xmp, bytes) else b""
    if format == "JPEG":
        segments = (data for name, data in getattr(old, "applist", ()) if name == "APP13")
        iptc = b"".join(b"\xff\xed" + (len(data) + 2).to_bytes(2) + data for data in segments)
        options |= {"extra": iptc, "xmp": xmp if len(xmp) < LONGEST_SEGMENT else b""}
    elif xmp:
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", xmp)
    return options


def kept_exif(old: Image.Image) -> Image.Exif:
    before, exif = old.getexif(), Image.Exif()
    for tag, word in CREDITS.items():
        if isinstance(credit := before.get(tag, old.info.get(word)), str):
            # Pillow reads these bytes as Latin-1, and would write only their ASCII.
            exif[tag] = credit.encode("latin-1" if tag in before else "utf-8")
    if position := before.get_ifd(IFD.GPSInfo):
        exif[IFD.GPSInfo] = position
    return exif
