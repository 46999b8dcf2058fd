"""Takes the secrets out of URLs, for messages and for files that are meant to be shared."""

import re
from typing import Any

URL = re.compile(r"(?i)\b([a-z][a-z0-9+.-]{0,20}://)(?:[^/\s]*@)?([^\s?]*)(?:\?\S*[^\s,;:)'\"])?")


def redacted(value: Any) -> Any:
    """A text, or a JSON value, whose URLs have lost their `user:password@` and their query."""
    if isinstance(value, dict):
        return {redacted(key): redacted(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(redacted, value))
    return URL.sub(r"\1\2", value) if isinstance(value, str) else value


def without_secrets(url: str) -> str:
    """One whole URL, without its `user:password@` and its query."""
    return re.sub(r"://[^/]*@", "://", url, count=1).partition("?")[0]
