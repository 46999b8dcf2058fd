"""hf://, through huggingface_hub's HfFileSystem, with few calls of the Hub's rate-limited API."""

import logging
import posixpath
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from huggingface_hub import HfFileSystem, get_session, hf_hub_url, parse_hf_uri
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HfUriError
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from capfilt.errors import UsageError
from capfilt.io.downloads import Download
from capfilt.io.remote import CONNECT_SECONDS, READ_SECONDS, T, status_error, with_retries
from capfilt.io.responses import as_download, from_byte
from capfilt.redaction import redact_record

SECONDS_KEPT = 60
FOLDERS_ONE_BY_ONE = 4

logging.getLogger("huggingface_hub.utils._http").addFilter(redact_record)  # It logs each retry.


class HubFiles(HfFileSystem):
    """The library lists, pages and retries. All threads share its listings for a minute."""

    cachable = False

    def __init__(self) -> None:
        # With more workers, the library makes Ctrl-C wait for a listing that has stalled.
        super().__init__(max_workers=1)
        self.lock, self.last_listed = threading.Lock(), time.monotonic()
        self.invalidate_cache()

    def invalidate_cache(self, path: str | None = None) -> None:
        super().invalidate_cache()
        # The library's `info` would search a folder's whole listing for each file.
        self.by_name: dict[str, dict[str, Any]] = {}
        self.listed_singly: list[str] = []

    def _repo_and_revision_exist(self, *_: Any, **__: Any) -> tuple[bool, None]:
        return True, None  # Asking costs an API call, and the next request tells it anyway.

    def info(self, path: str, *_: Any, **__: Any) -> Any:
        place = self.resolve_path(path)
        folder, name = posixpath.split(place.unresolve())
        if not place.path and self.entries(place.root):
            return super().info(path)
        if place.path and (details := self.entries(folder).get(name)):
            return details
        raise FileNotFoundError(path)

    def ls(self, path: str, detail: bool = True, *_: Any, **__: Any) -> list[Any]:
        found = self.entries(self.resolve_path(path).unresolve())
        return [details if detail else details["name"] for details in found.values()]

    def entries(self, folder: str) -> dict[str, Any]:
        """Return a folder's contents by name, or nothing if there is no such folder."""
        parent, name = posixpath.split(folder)
        if parent in self.dircache and name not in self.entries(parent):
            return {}
        if folder not in self.by_name:
            found: list[Any] = []
            with suppress(FileNotFoundError):
                if folder not in self.dircache:
                    self.list_ahead(folder)
                found = super().ls(folder)
            # The library lists a file as its own contents.
            found = [entry for entry in found if entry["name"] != folder]
            self.by_name[folder] = {posixpath.basename(entry["name"]): entry for entry in found}
            self.last_listed = time.monotonic()
        return self.by_name[folder]

    def list_ahead(self, folder: str) -> None:
        """When many folders are asked for one by one, list their common parent as a whole."""
        self.listed_singly.append(folder)
        if len(self.listed_singly) > FOLDERS_ONE_BY_ONE:
            parent, self.listed_singly = posixpath.commonpath(self.listed_singly[1:]), []
            self.find(max(parent, self.resolve_path(folder).root, key=len))

    def call(self, url: str, action: Callable[[Any], T]) -> T:
        """Let one thread work at a time. The library retries, so a failure here is final."""

        def attempt() -> T:
            try:
                return action(self)
            except HfUriError as error:
                raise UsageError(f"{error} (the form is hf://datasets/OWNER/NAME/PATH)") from None
            except EntryNotFoundError:
                raise FileNotFoundError from None
            except HfHubHTTPError as error:
                answer = error.response
                raise status_error(url, answer.status_code, answer.headers) from None

        with self.lock:
            if time.monotonic() - self.last_listed > SECONDS_KEPT:
                self.invalidate_cache()
            return with_retries(url, attempt, retry=False)


@contextmanager
def download(url: str, offset: int) -> Iterator[Download]:
    """The library's files list a folder to be opened, and resume without checking the ETag."""
    uri = parse_hf_uri(url)
    address = hf_hub_url(uri.id, uri.path_in_repo, repo_type=uri.type, revision=uri.revision)
    headers = build_hf_headers() | from_byte(offset)
    timeout = (CONNECT_SECONDS, READ_SECONDS, READ_SECONDS, None)
    with get_session().stream("GET", address, headers=headers, timeout=timeout) as response:
        yield as_download(
            url, offset, response.status_code, response.headers, response.iter_bytes()
        )
