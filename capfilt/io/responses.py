"""Checks that the answer to an HTTP request for a file, or for the rest of it, is that file."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain

from capfilt.io.downloads import Download
from capfilt.io.remote import Unreachable, status_error

PAGE_TYPES = ("text/html", "application/xhtml+xml")
PAGE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(<!doctype html|<html|<head|<body|<)", re.IGNORECASE)
CONTAINERS = (".tar", ".tgz", ".gz", ".parquet", ".zip", ".arrow")
PEEKED_BYTES = 256


def from_byte(offset: int) -> dict[str, str]:
    """Return the headers that ask for a file from `offset` on."""
    return {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})


def as_download(
    url: str, offset: int, status: int, headers: Mapping[str, str], chunks: Iterator[bytes]
) -> Download:
    size = file_size(status, headers)
    if status == 416:  # The file ends before that byte, so it may have shrunk.
        return Download(iter(()), offset, size or offset, {})
    if status >= 300:
        raise status_error(url, status, headers)
    start = offset if status == 206 else 0
    if said := re.match(r"bytes (\d+)-", headers.get("Content-Range", "")):
        start = int(said[1])
    if start > offset:
        raise Unreachable.at(url, f"asked for byte {offset}, the server sent byte {start}")
    if not start:
        chunks = unless_a_page(url, headers.get("Content-Type", ""), chunks)
    # Servers weaken an ETag when they compress, though the file is the same.
    etag, modified = headers.get("ETag", "").removeprefix("W/"), headers.get("Last-Modified")
    return Download(chunks, start, size, {"ETag": etag, "Last-Modified": modified})


def file_size(status: int, headers: Mapping[str, str]) -> int | None:
    if headers.get("Content-Encoding", "") not in ("", "identity"):
        return None  # The headers count compressed bytes.
    if total := re.search(r"/(\d+)$", headers.get("Content-Range", "")):
        return int(total[1])
    length = headers.get("Content-Length", "")
    return int(length) if length.isdecimal() and status in (200, 203) else None


def unless_a_page(url: str, content_type: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Refuse a sign-in page, which may come with the status 200. HTML that is served as a picture
    or a text passes, since it is a sample like any other."""
    start = b""
    while len(start) < PEEKED_BYTES and (chunk := next(chunks, b"")):
        start += chunk
    name, tag = url.partition("?")[0].lower(), PAGE_START.match(start)
    if tag and not name.endswith((".html", ".htm")):
        is_html_archive = tag[1] != b"<" and name.endswith(CONTAINERS)
        if is_html_archive or content_type.lower().startswith(PAGE_TYPES):
            raise Unreachable.at(
                url,
                "the server answered with a web page (HTML), perhaps to sign in; give the "
                "file's direct link, with a valid token",
            )
    return chain([start], chunks)
