"""Takes the secrets out of URLs, for messages and for files that are meant to be shared."""

import logging
import re
from typing import Any
from urllib.parse import unquote

# pathlib leaves a URL with one slash.
AFTER_SCHEME = re.compile(r"(://?)")
AFTER_AUTHORITY = re.compile(r"[/?#\s]")
KNOWN_HOST = r"(?:[\w-]++(?:\.[\w-]++)++|localhost|\[[\da-fA-F:.]++\])"
HOST_AND_PORT = re.compile(rf"{KNOWN_HOST}(?::\d++)?[.,:;)'\"]*+(?:[/?#\s]|$)")
HOST_AFTER_AT = re.compile(rf"@{KNOWN_HOST}(?:/|:\d)")
NO_PORT = re.compile(r"[^:\[]*:(?!\d*+[.,:;)'\"]*+$)")

ENCODED_URL = re.compile(r"(?i)%3A%2F%2F\S*")
WEB_QUERY = re.compile(r"(?i)(https?://?[^\s?]*+)(\?\S*)?")
# Also where no scheme leads up to it: a library may repeat the path alone, and a path may
# have a space in it.
ANY_QUERY = re.compile(r"()([?#][\w.%~-]++=\S*)")
PUNCTUATION = ".,:;)]>'\""


def redacted(value: Any) -> Any:
    """A text, or a JSON value, whose URLs have lost their `user:password@` and their query.

    In doubt it removes too much. So it is not for captions, nor for URLs that will be opened.
    """
    if isinstance(value, dict):
        return {redacted(key): redacted(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(redacted, value))
    if not isinstance(value, str):
        return value
    pieces = AFTER_SCHEME.split(ENCODED_URL.sub(lambda url: unquote(url[0]), value))
    pieces[2::2] = [piece[host_start(piece) :] for piece in pieces[2::2]]
    return ANY_QUERY.sub(drop_query, WEB_QUERY.sub(drop_query, "".join(pieces)))


def host_start(text: str) -> int:
    """Where the host is in what follows `://`, even if a password's `/ ? # @` are not encoded."""
    authority = AFTER_AUTHORITY.split(text, maxsplit=1)[0]
    start = authority.rfind("@") + 1
    if ":" not in authority or HOST_AND_PORT.match(text, start):
        return start
    if NO_PORT.match(authority, start):
        line = text.partition("\n")[0]
        later = HOST_AFTER_AT.search(line, start)
        return (later.start() if later else line.rfind("@")) + 1
    later = HOST_AFTER_AT.search(text.split(maxsplit=1)[0], start)
    return later.start() + 1 if later else start


def drop_query(found: re.Match[str]) -> str:
    """The punctuation at its end belongs to the sentence."""
    query = found[2] or ""
    return found[1] + query[len(query.rstrip(PUNCTUATION)) :]


def without_secrets(url: str) -> str:
    """One whole URL, without its `user:password@` and its query. It still names the same file."""
    scheme, separator, rest = url.partition("://")
    rest = re.sub(r"^[^/?#]*@", "", rest)
    # In a bucket, a question mark may be a wildcard, or part of a name.
    query = r"\?.*" if scheme in ("http", "https") else r"\?\w++=.*"
    return scheme + separator + re.sub(query, "", rest)


def has_unencoded_password(url: str) -> bool:
    """Whether a library would take a part of the password for the host or the path."""
    rest = url.partition("://")[2]
    return bool(re.search(r"[/?#]", rest[: host_start(rest)]))


def redact_record(record: logging.LogRecord) -> bool:
    """A logging filter that lets every record pass."""
    message = record.getMessage()
    if (public := redacted(message)) != message:
        record.msg, record.args = public, ()
    return True


logging.getLogger("capfilt").addFilter(redact_record)
