"""Repairs a web text, and takes out what does not describe the picture."""

import re

import ftfy
from ftfy import fixes

from capfilt.readers.cleaning.boilerplate import without_boilerplate
from capfilt.readers.cleaning.gaps import closed
from capfilt.readers.cleaning.links import without_links
from capfilt.readers.cleaning.markup import without_markup
from capfilt.readers.cleaning.phones import without_phone_numbers

MOST_ESCAPINGS = 5
# Only these entities count without their semicolon, or "cut&copy" would hold one.
UNENDED_ENTITY = re.compile(r"&(amp|nbsp|quot)\b(?![;=])")


def cleaned(text: str) -> str:
    """Return the cleaned text, or "" if nothing is left. A text with nothing to clean is returned
    unchanged, even in its spacing."""
    mended = repaired(text)
    for step in (without_markup, without_links, without_phone_numbers, without_boilerplate):
        mended = step(mended)
    return text if mended == text else closed(mended)


def repaired(text: str) -> str:
    """Unlike `ftfy.fix_text`, it leaves curly quotes and full-width punctuation alone."""
    for _ in range(MOST_ESCAPINGS):
        if "&" in text:
            text = fixes.unescape_html(UNENDED_ENTITY.sub(r"&\1;", text))
    if not text.isascii():
        text = ftfy.fix_encoding(text)
    return fixes.remove_control_chars(fixes.remove_terminal_escapes(text))
