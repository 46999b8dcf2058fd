"""Takes out URLs and e-mail addresses."""

import re
from functools import cache

from linkify_it import LinkifyIt
from linkify_it.tlds import TLDS

from capfilt.readers.cleaning.gaps import GAP, stands_alone

# Chinese, Japanese, Korean and Thai put no space around an address, so they end a word here.
WORD = re.compile(rf"[^\s{GAP}\u0e00-\u0e7f\u3000-\u9fff\uac00-\ud7af\uff00-\uffef]++")
# Only these endings alone make a word a link, so "main.py", "Socket.io" and "a dog.It runs" stay.
SITE = r"\.(?:com|org|net|edu|gov|info|biz|au|br|ca|cn|de|eu|fr|jp|nl|ru|ua|uk|рф)\b"
SIGN_OF_LINK = re.compile(rf"(?i:://|\bwww\.|\w@\w[^@]*\.|\.[a-z]{{2,}}+(?::\d++)?/)|\w{SITE}")
LONGEST_LOOK = 120  # linkify takes more than linear time on a long word.


@cache
def linkify() -> LinkifyIt:
    return LinkifyIt().tlds([*TLDS, "example", "test"], True)


def without_links(text: str) -> str:
    def replacement(found: re.Match[str]) -> str:
        word = found[0]
        if not SIGN_OF_LINK.search(start := word[:LONGEST_LOOK]):
            return word
        for link in reversed(linkify().match(start) or []):
            first, last = link.index, link.last_index
            if len(word) > len(start) and last > len(start) - 4:
                last = len(word.rstrip(".,;!?)]>\"'"))
            is_name = not link.schema and re.fullmatch(r"(?!(?i:www))[A-Z][^/]*", link.raw)
            if not is_name or stands_alone(text, found.start() + first, found.start() + last):
                word = word[:first] + GAP + word[last:]
        return word

    return WORD.sub(replacement, text) if "." in text or "://" in text else text
