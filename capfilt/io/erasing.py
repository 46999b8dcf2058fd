"""Removes GPS positions or captions from a file's bytes, and leaves all else as it is.

Outside a PNG nothing changes its place: a value is overwritten. So one search through the file
also reaches the thumbnails, frames and videos inside it, and no offset to them goes wrong.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from PIL.ExifTags import IFD, Base

from capfilt.io.codecs import PNG_SIGNATURE, png_chunks

# EXIF is a small TIFF file. These are the headers of both byte orders.
TIFF_HEADERS = {b"II*\0": "<", b"MM\0*": ">"}
EXIF_START = b"Exif\0\0"
ENTRY_BYTES = 12
# The bytes of one value of each of TIFF's types, from type 1 on.
TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8), 1))

# A value holds no control character, so a match can't take in the header of a JPEG's segment.
XMP_PROPERTY = (
    rb"""\s(?:%s)\s*=\s*(?:"[^"\0-\x08]*"|'[^'\0-\x08]*')"""
    rb"|<(%s)(?![\w.-])(?:[^<>\0-\x08]*/>|[^\0-\x08]{0,65000}?</\1>)"
)
# Photoshop's unnamed resource that holds IPTC, with its size; and how a caption's record starts.
IPTC_BLOCK = re.compile(rb"8BIM\x04\x04\0\0(....)", re.DOTALL)
IPTC_CAPTION = b"\x1c\x02\x78"
VIDEO_MARKS = (b"\xa9xyz", b"location.ISO6709")
ISO_6709 = re.compile(rb"[+-]\d\d\.\d+[+-]\d{3}\.\d+(?:[+-][\d.]+)?/")
PNG_TEXTS = (b"tEXt", b"zTXt", b"iTXt")
LONGEST_PNG_TEXT = 2**26


@dataclass(frozen=True)
class Fields:
    """Where files say one kind of thing."""

    exif_tags: tuple[int, ...]
    names: bytes
    """A pattern for the names of XMP's properties and of a PNG's texts."""


POSITION = Fields(
    (IFD.GPSInfo,),
    rb"[\w.-]{1,40}:\w{0,40}?(?:(?i:gps|latitude|longt?itude)\w{0,40}|Lat|Lon)",
)
CAPTIONS = Fields(
    (Base.ImageDescription, Base.XPComment, Base.XPTitle, Base.UserComment),
    rb"dc:description|(?:tiff|exif):(?:ImageDescription|UserComment)|Description|parameters",
)


def without_location(data: bytes) -> bytes:
    data = without(POSITION, data)
    if b"moov" in data and any(mark in data for mark in VIDEO_MARKS):
        return ISO_6709.sub(lambda match: bytes(len(match[0])), data)
    return data


def without(fields: Fields, data: bytes) -> bytes:
    """Return the same bytes if they hold none of these."""
    if not data.startswith(PNG_SIGNATURE):
        return overwritten(fields, data)
    return PNG_SIGNATURE + b"".join(png_chunk_without(fields, chunk) for chunk in png_chunks(data))


def overwritten(fields: Fields, data: bytes) -> bytes:
    result = bytearray(data)
    for start, end in exif_blocks(data):
        with suppress(struct.error):  # It is damaged from there on, so no reader gets further.
            erase_tags(memoryview(result)[start:end], fields.exif_tags)
    for start, end in (*xmp_properties(fields.names, data), *iptc_captions(fields, data)):
        result[start:end] = b" " * (end - start)
    return bytes(result)


def xmp_properties(names: bytes, data: bytes) -> Iterator[tuple[int, int]]:
    if (start := data.find(b"<rdf:")) >= 0:
        end = data.rfind(b"</rdf:RDF>")
        pattern = re.compile(XMP_PROPERTY % (names, names))
        for match in pattern.finditer(data, start, end if end > start else len(data)):
            yield match.span()


def iptc_captions(fields: Fields, data: bytes) -> Iterator[tuple[int, int]]:
    """Each record has three bytes for its kind, two for its size, and then its value."""
    for block in IPTC_BLOCK.finditer(data) if fields is CAPTIONS else ():
        at, end = block.end(), min(block.end() + int.from_bytes(block[1]), len(data))
        while (following := at + 5 + int.from_bytes(data[at + 3 : at + 5])) <= end:
            if data.startswith(IPTC_CAPTION, at):
                yield at + 5, following
            at = following


def exif_blocks(data: bytes) -> Iterator[tuple[int, int]]:
    """Where each starts and ends. Its offsets may be wrong, and must not lead into the pixels."""
    if data[:4] in TIFF_HEADERS:
        yield 0, len(data)
    for at in places(EXIF_START, data):
        is_in_jpeg = data[at - 4 : at - 2] == b"\xff\xe1"
        end = at - 2 + int.from_bytes(data[at - 2 : at]) if is_in_jpeg else len(data)
        yield at + len(EXIF_START), end
    for at in places(b"EXIF", data) if data.startswith(b"RIFF") else ():  # WebP
        yield at + 8, at + 8 + int.from_bytes(data[at + 4 : at + 8], "little")


def places(mark: bytes, data: bytes) -> Iterator[int]:
    at = -1
    while (at := data.find(mark, at + 1)) >= 0:
        yield at


def erase_tags(tiff: memoryview, unwanted: tuple[int, ...]) -> None:
    """Go through each picture's directory of tags, and take these out."""
    if not (order := TIFF_HEADERS.get(bytes(tiff[:4]))):
        return
    waiting, seen = [*struct.unpack_from(f"{order}I", tiff, 4)], {0}
    while waiting:
        if (directory := waiting.pop()) in seen:
            continue
        seen.add(directory)
        end = directory + 2 + ENTRY_BYTES * struct.unpack_from(f"{order}H", tiff, directory)[0]
        for at, tag, offset, value in entries(tiff, order, directory):
            if tag == IFD.Exif:
                waiting.append(offset)
            elif tag in unwanted:
                erase(value)
                if tag == IFD.GPSInfo:
                    with suppress(struct.error):
                        erase_directory(tiff, order, offset)
                # The later entries move up, with the offset of the next directory.
                rest = tiff[at : end + 4]
                rest[:] = bytes(rest[ENTRY_BYTES:]) + bytes(ENTRY_BYTES)
                end -= ENTRY_BYTES
                struct.pack_into(f"{order}H", tiff, directory, (end - directory) // ENTRY_BYTES)
        waiting += struct.unpack_from(f"{order}I", tiff, end)


def erase_directory(tiff: memoryview, order: str, directory: int) -> None:
    if directory < 8:  # That is the header: a tool has removed the directory, and left its tag.
        return
    for at, _, _, value in entries(tiff, order, directory):
        erase(value)
        erase(tiff[at : at + ENTRY_BYTES])
    erase(tiff[directory : directory + 2])


def entries(
    tiff: memoryview, order: str, directory: int
) -> Iterator[tuple[int, int, int, memoryview]]:
    """Each one's place and tag, and the offset and bytes of a value that is too long to be within
    it. The last comes first, so that one can be taken out on the way."""
    (count,) = struct.unpack_from(f"{order}H", tiff, directory)
    end = min(directory + 2 + ENTRY_BYTES * count, len(tiff) - ENTRY_BYTES + 1)
    for at in reversed(range(directory + 2, end, ENTRY_BYTES)):
        tag, kind, values, offset = struct.unpack_from(f"{order}HHII", tiff, at)
        size = values * TYPE_BYTES.get(kind, 0)
        yield at, tag, offset, tiff[offset : offset + size if size > 4 else offset]


def erase(span: memoryview) -> None:
    span[:] = bytes(len(span))


def png_chunk_without(fields: Fields, chunk: bytes) -> bytes:
    kind, body = chunk[4:8], chunk[8:-4]
    if kind == b"eXIf":
        return chunk if (clean := overwritten(fields, body)) == body else png_chunk(kind, clean)
    if kind not in PNG_TEXTS:
        return chunk
    keyword = body.partition(b"\0")[0]
    if re.fullmatch(fields.names, keyword):  # ImageMagick repeats each tag of EXIF as a text.
        return b""
    try:
        text = png_text(kind, body[len(keyword) + 1 :])
        if keyword.startswith(b"Raw profile type"):  # Its name, its length, and then hex digits.
            *head, digits = text.split(b"\n", 3)
            profile = bytes.fromhex(digits.decode())
            is_same = (clean := overwritten(fields, profile)) == profile
            clean = b"\n".join([*head, clean.hex("\n", -36).encode(), b""])
        else:
            is_same = (clean := overwritten(fields, text)) == text
    except (zlib.error, ValueError):
        return chunk
    if is_same:
        return chunk
    kind, flags = (kind, b"\0" * 4) if kind == b"iTXt" else (b"tEXt", b"")
    return png_chunk(kind, keyword + b"\0" + flags + clean)


def png_text(kind: bytes, body: bytes) -> bytes:
    """`body` is what follows the keyword."""
    if kind == b"iTXt":
        is_compressed, text = body.startswith(b"\1"), body[2:].split(b"\0", 2)[-1]
    else:
        is_compressed, text = kind == b"zTXt", body[kind == b"zTXt" :]
    return zlib.decompressobj().decompress(text, LONGEST_PNG_TEXT) if is_compressed else text


def png_chunk(kind: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
