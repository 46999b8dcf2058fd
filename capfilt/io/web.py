"""http:// and https://. fsspec lends its session; its own calls hide a response's headers."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from fsspec.asyn import sync

from capfilt.io.downloads import Download
from capfilt.io.remote import CONNECT_SECONDS, READ_SECONDS
from capfilt.io.responses import Response, from_byte

PROTOCOLS = ("http", "https")


def options() -> dict[str, Any]:
    """For fsspec's file system."""
    from aiohttp import ClientTimeout

    # By default a download has five minutes in all, but a shard is read at model speed.
    timeout = ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS)
    return {"client_kwargs": {"timeout": timeout, "trust_env": True}}


def look_up(filesystem: Any, url: str) -> dict[str, Any]:
    """A file's details, as fsspec's `info` has them."""
    details: dict[str, Any] = {"type": "file"}
    for method in ("HEAD", "GET"):
        with closing(request(filesystem, method, url)) as response:
            # A signed URL is good for one method, and some servers know no HEAD.
            if method == "HEAD" and response.status >= 300 and not response.asks_for_a_pause:
                continue
            response.check_status()
            if method == "GET":
                response.refuse_page()
            found = {key: response.headers.get(key) for key in ("ETag", "Last-Modified")}
            if details.get("size") is None:
                details |= {key: mark for key, mark in found.items() if mark}
                details["size"] = response.size
            if details["size"] is not None and not response.says_it_is_a_page:
                break
    return details


def download(filesystem: Any, url: str, offset: int) -> Download:
    return request(filesystem, "GET", url, offset).as_download(offset)


def request(filesystem: Any, method: str, url: str, offset: int = 0) -> Response:
    async def send() -> tuple[Any, bytes]:
        session = await filesystem.set_session()
        response = await session.request(method, url, headers=from_byte(offset), proxy=proxy)
        # At once: aiohttp drops what is unread when a connection breaks.
        return response, await response.content.readany() if response.ok else b""

    def chunks(chunk: bytes) -> Iterator[bytes]:
        while chunk:
            yield chunk
            chunk = sync(loop, response.content.readany)

    loop, proxy = filesystem.loop, proxy_without_scheme(url)
    response, first = sync(loop, send)
    return Response(
        url,
        response.status,
        response.headers,
        chunks(first),
        close=lambda: loop.call_soon_threadsafe(response.close),
    )


def proxy_without_scheme(url: str) -> str | None:
    """aiohttp reads the proxy variables itself, but not a plain `host:port`, as curl does."""
    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    if proxy and "://" not in proxy and not proxy_bypass(parts.hostname or ""):
        return f"http://{proxy}"
    return None
