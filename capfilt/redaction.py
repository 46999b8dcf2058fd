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
# A folder's name may have a few spaces in it, if its first word does not end like a file's name.
FOLDER = r"(?:[^\s/?#]*+|[\w%-]++(?: [\w%.,()&+-]++){1,4})/"
WEB_URL = re.compile(rf"(?i)(https?://?[^\s/?#]*+)((?:{FOLDER})*+[^\s?#]*+)([?#]\S*)?")
# A query that no scheme leads up to: a library may repeat the path alone.
ANY_QUERY = re.compile(r"[?#][\w.%~-]++=\S*")
PUNCTUATION = ".,:;)]>'\""
# The last step of a path is shown only if it is a file's name, or an API's version such as v1.
PUBLIC_NAME = re.compile(r"(?i)[^;=]*\.[a-z][a-z0-9]{1,6}|v\d")
LONG_WORD = re.compile(r"[\w%~+-]{12,}")
HIDDEN = "..."


def redacted(value: Any) -> Any:
    """Return a text, or a JSON value, without the secrets of its URLs.

    Every URL loses its `user:password@` and its query. A web URL also loses its folders, since a
    token in a path can't be told from a name: `https://host/.../00.tar`. In doubt, too much is
    removed, so this is not for captions, nor for URLs that will be opened.
    """
    if isinstance(value, dict):
        return {redacted(key): redacted(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(redacted, value))
    if not isinstance(value, str):
        return value
    pieces = AFTER_SCHEME.split(ENCODED_URL.sub(lambda url: unquote(url[0]), value))
    pieces[2::2] = [piece[host_start(piece) :] for piece in pieces[2::2]]
    text = with_short_urls("".join(pieces))
    return ANY_QUERY.sub(lambda query: final_punctuation(query[0]), text)


def with_short_urls(text: str) -> str:
    """Shorten each web URL. A server may quote a token back, so the long words that the URLs lose
    are hidden in the rest of the text too."""
    pieces = WEB_URL.split(text)
    urls, lost = [], set[str]()
    for host, path, query in zip(pieces[1::4], pieces[2::4], pieces[3::4], strict=True):
        ending = final_punctuation(query or path)
        path = path if query else path.removesuffix(ending)
        urls.append(host + (shown := short_path(path)) + ending)
        lost |= {*LONG_WORD.findall(path)} - {*LONG_WORD.findall(shown)}
    prose = (
        LONG_WORD.sub(lambda word: HIDDEN if word[0] in lost else word[0], piece)
        for piece in pieces[::4]
    )
    return "".join(piece + url for piece, url in zip(prose, [*urls, ""], strict=True))


def short_path(path: str) -> str:
    folders, _, name = path.rpartition("/")
    if not PUBLIC_NAME.fullmatch(name):
        return f"/{HIDDEN}" if path.strip("/") else path
    return f"/{HIDDEN}/{name}" if folders else path


def final_punctuation(word: str) -> str:
    """Return the marks at the end of a URL, which belong to the sentence around it."""
    return word[len(word.rstrip(PUNCTUATION)) :]


def public_name(url: str) -> str:
    """Return the file's name in a web URL, or the host if the last step may be a secret."""
    host, _, path = without_secrets(url).partition("://")[2].partition("/")
    name = path.rpartition("/")[2]
    return name if PUBLIC_NAME.fullmatch(name) else host


def host_start(text: str) -> int:
    """Find the host in what follows `://`, even if a password's `/ ? # @` are not encoded."""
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


def without_secrets(url: str) -> str:
    """Drop a URL's `user:password@` and query. The path stays, so it names the same file."""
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
    """Redact a log record's message. As a logging filter, it lets every record pass."""
    message = record.getMessage()
    if (public := redacted(message)) != message:
        record.msg, record.args = public, ()
    return True


logging.getLogger("capfilt").addFilter(redact_record)
