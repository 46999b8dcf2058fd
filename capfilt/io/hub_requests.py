"""The two requests that hf:// needs: a listing, and a download, which is no call of the Hub's API.

huggingface_hub's file system lists a folder to open a file in it, and may wait without a limit.
"""

import json
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

from capfilt.errors import UsageError
from capfilt.io.downloads import Download
from capfilt.io.remote import CONNECT_SECONDS, READ_SECONDS, with_retries
from capfilt.io.responses import Response, from_byte

Details = dict[str, Any]

IF_REFUSED = "check the name, and set HF_TOKEN if the repository is private or gated"


class Repository(NamedTuple):
    type: str
    id: str
    revision: str


def is_in_repository(url: str) -> bool:
    return url.startswith("hf://") and not url.startswith("hf://buckets/")


def parse(url: str) -> tuple[Repository, str]:
    """With the path inside it."""
    from huggingface_hub import parse_hf_uri

    try:
        uri = parse_hf_uri(url)
    except ValueError as error:
        raise UsageError(f"{error} (the form is hf://datasets/OWNER/NAME/PATH)") from None
    return Repository(uri.type, uri.id, uri.revision or "main"), uri.path_in_repo


def get(url: str, address: str, offset: int = 0) -> tuple[Response, Any]:
    """Asks the Hub's `address` on behalf of the user's `url`. Also gives the client's response."""
    from huggingface_hub import get_session
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    client, headers = get_session(), build_hf_headers() | from_byte(offset)
    timeout = (CONNECT_SECONDS, READ_SECONDS, READ_SECONDS, None)
    request = client.build_request("GET", address, headers=headers, timeout=timeout)
    raw = client.send(request, stream=True)
    return Response(url, raw.status_code, raw.headers, raw.iter_bytes(), raw.close), raw


def download(url: str, offset: int) -> Download:
    from huggingface_hub import hf_hub_url

    repository, path = parse(url)
    address = hf_hub_url(
        repository.id, path, repo_type=repository.type, revision=repository.revision
    )
    return get(url, address, offset)[0].as_download(offset, IF_REFUSED)


def list_tree(url: str, repository: Repository, folder: str, whole: bool) -> Iterator[Details]:
    """Each page is retried by itself, so that a limit met late does not cost the earlier ones."""
    from huggingface_hub import constants

    def page(address: str) -> tuple[list[Details], str | None]:
        response, raw = get(url, address)
        with closing(response):
            response.check_status(IF_REFUSED)
            response.refuse_page()
            return json.loads(b"".join(response.chunks)), raw.links.get("next", {}).get("url")

    tree = "/".join(quote(step, safe="") for step in (repository.revision, folder) if step)
    address: str | None = (
        f"{constants.ENDPOINT}/api/{repository.type}s/{repository.id}/tree/{tree}"
        f"?recursive={str(whole).lower()}&expand=false"
    )
    while address:
        entries, address = with_retries(url, partial(page, address))
        yield from entries
