"""What an HTTP response means, whichever client received it."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from http.client import responses as status_names
from itertools import chain

from capfilt.io.downloads import Download
from capfilt.io.remote import Busy, Unreachable

PASSING_STATUSES = (408, 425, 429)
IF_REFUSED = "check or renew the token or password"
PAGE_TYPES = ("text/html", "application/xhtml+xml")
PAGE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(<!doctype html|<html|<head|<body|<)", re.IGNORECASE)
CONTAINERS = (".tar", ".tgz", ".gz", ".parquet", ".zip", ".arrow")
PEEKED_BYTES = 256


def from_byte(offset: int) -> dict[str, str]:
    """A request's headers."""
    return {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})


@dataclass
class Response:
    url: str
    """As the user gave it."""
    status: int
    headers: Mapping[str, str]
    chunks: Iterator[bytes]
    close: Callable[[], object]

    @property
    def size(self) -> int | None:
        """Of the whole file, unless it was compressed for the journey."""
        if self.headers.get("Content-Encoding", "") not in ("", "identity"):
            return None
        if total := re.search(r"/(\d+)$", self.headers.get("Content-Range", "")):
            return int(total[1])
        length = self.headers.get("Content-Length", "")
        return int(length) if length.isdecimal() and self.status in (200, 203) else None

    @property
    def says_it_is_a_page(self) -> bool:
        return self.headers.get("Content-Type", "").lower().startswith(PAGE_TYPES)

    @property
    def seconds_to_wait(self) -> float:
        asked = self.headers.get("Retry-After", "").strip()
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
            return float(asked)
        if date := parsedate_tz(asked):
            return mktime_tz(date) - time.time()
        # The Hub's way: no requests remain, for so many seconds.
        spent = re.search(r"\br=0; *t=(\d+)", self.headers.get("RateLimit", ""))
        return int(spent[1]) if spent else 0

    @property
    def asks_for_a_pause(self) -> bool:
        return self.status in (429, 503)

    def check_status(self, if_refused: str = IF_REFUSED) -> None:
        if self.status < 300:
            return
        self.close()
        answer = f"the server answered {self.status} {status_names.get(self.status, '')}".strip()
        if reason := self.headers.get("X-Error-Message"):
            answer += f": {reason}"
        if self.status in (404, 410):
            raise FileNotFoundError
        if self.status >= 500 or self.status in PASSING_STATUSES:
            raise Busy(answer, self.seconds_to_wait)
        remedies = {401: if_refused, 403: if_refused, 407: "check the proxy's user and password"}
        remedy = f"; {remedies[self.status]}" if self.status in remedies else ""
        raise Unreachable.at(self.url, answer + remedy)

    def refuse_page(self) -> None:
        """A sign-in page may come with the status 200. But a picture or a caption that is HTML,
        and is served as a picture or a text, is a sample like any other."""
        start = b""
        while len(start) < PEEKED_BYTES and (chunk := next(self.chunks, b"")):
            start += chunk
        self.chunks = chain([start] if start else [], self.chunks)
        name, tag = self.url.partition("?")[0].lower(), PAGE_START.match(start)
        if not tag or name.endswith((".html", ".htm")):
            return
        if self.says_it_is_a_page or (tag[1] != b"<" and name.endswith(CONTAINERS)):
            self.close()
            raise Unreachable.at(
                self.url,
                "the server answered with a web page (HTML), perhaps to sign in; give the "
                "file's direct link, with a valid token",
            )

    def as_download(self, offset: int, if_refused: str = IF_REFUSED) -> Download:
        """Of the answer to a request `from_byte(offset)`."""
        if self.status == 416:  # The file ends before that byte, so it may have shrunk.
            return Download(iter(()), self.close, offset, self.size or offset, {})
        self.check_status(if_refused)
        start = offset if self.status == 206 else 0
        if said := re.match(r"bytes (\d+)-", self.headers.get("Content-Range", "")):
            start = int(said[1])
        if start > offset:
            self.close()
            raise Unreachable.at(self.url, f"asked for byte {offset}, the server sent byte {start}")
        if not start:
            self.refuse_page()
        marks = {
            # Servers weaken an ETag when they compress, though the file is the same.
            "ETag": self.headers.get("ETag", "").removeprefix("W/"),
            "Last-Modified": self.headers.get("Last-Modified"),
        }
        return Download(self.chunks, self.close, start, self.size, marks)
