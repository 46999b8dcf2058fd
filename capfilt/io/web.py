"""http:// and https://, through fsspec's HTTPFileSystem."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from fsspec.asyn import sync

from capfilt.io.downloads import Download
from capfilt.io.remote import CONNECT_SECONDS, READ_SECONDS, status_error
from capfilt.io.responses import PAGE_TYPES, as_download, from_byte

PROTOCOLS = ("http", "https")


def options() -> dict[str, Any]:
    from aiohttp import ClientTimeout

    # By default a download has five minutes in all, but a shard is read at model speed.
    timeout = ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS)
    return {"client_kwargs": {"timeout": timeout, "trust_env": True}}


def look_up(filesystem: Any, url: str) -> dict[str, Any]:
    async def check(response: Any) -> None:
        if response.status >= 300:
            response.close()
            raise status_error(url, response.status, response.headers)

    try:
        details = filesystem.info(url, proxy=proxy_without_scheme(url), raise_for_status=check)
    except FileNotFoundError as error:  # fsspec reports every failure as a missing file.
        raise (error.__cause__ or error) from None
    if details.get("mimetype", "").lower().startswith(PAGE_TYPES):
        with download(filesystem, url, 0):
            pass  # Starting a download is enough to refuse a sign-in page.
    return details


@contextmanager
def download(filesystem: Any, url: str, offset: int) -> Iterator[Download]:
    """Use fsspec's session directly, because its files can't tell that the ETag has changed."""

    async def send() -> tuple[Any, bytes]:
        session = await filesystem.set_session()
        response = await session.get(url, headers=from_byte(offset), proxy=proxy)
        # Read at once, because aiohttp drops what is unread when a connection breaks.
        return response, await response.content.readany() if response.ok else b""

    loop, proxy = filesystem.loop, proxy_without_scheme(url)
    response, first = sync(loop, send)
    chunks = chain([first], iter(lambda: sync(loop, response.content.readany), b""))
    try:
        yield as_download(url, offset, response.status, response.headers, chunks)
    finally:
        loop.call_soon_threadsafe(response.close)


def proxy_without_scheme(url: str) -> str | None:
    """aiohttp reads the proxy variables itself, but not a plain `host:port`, as curl does."""
    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    if proxy and "://" not in proxy and not proxy_bypass(parts.hostname or ""):
        return f"http://{proxy}"
    return None
