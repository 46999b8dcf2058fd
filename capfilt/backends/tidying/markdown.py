"""Turns Markdown into one line of prose."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

from capfilt.rules import sentences

# Tags such as `name \(series\)` keep their backslashes, and an indented line is prose.
PARSER = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["escape", "code"])
# Marks where bold text starts or ends, until the labels have been found.
BOLD = "\x00"
LABEL = re.compile(
    rf"{BOLD}(?P<label>[^{BOLD}]+?)(?::{BOLD}|{BOLD} ?[:\u2013\u2014-]) +(?P<rest>.+)"
)
PLAIN_LABEL = re.compile(r"(?P<label>\w+(?: [\w&/]+){0,3}): +(?P<rest>.+)")
# Without its label, "Hair: long and brown" or "Red: This means luck." would lose its subject.
STANDS_ALONE = re.compile(
    r"(The|There) |(An?|Two|Three|Several|Some|Many|In|On|At|To) .*\b(is|are|has|have)\b"
)
CLAUSE = re.compile(rf"([^:]+: )?({STANDS_ALONE.pattern}|(This|These|It|He|She|They|His|Her) )")
# How a sentence ends that only announces a list.
ANNOUNCES = re.compile(r"\b(follows|following\b.*|is|are|includes?|including):\Z")
FINISHED = re.compile(r"""[.!?:;,\u3002\uff01\uff1f\uff1a]["'\u201d\u2019)]*\Z""")
# Such as "Key features:", but not "The sign reads:".
HEADING = re.compile(r"(?!(An?|The|It|They|There) )(\S+ ){0,3}\S+:")


@dataclass(frozen=True)
class Line:
    text: str
    is_item: bool = False
    is_heading: bool = False

    @property
    def is_fragment(self) -> bool:
        return self.is_item and not (FINISHED.search(self.text) or CLAUSE.match(self.text))


def as_prose(markdown: str, is_whole: bool) -> str:
    """Headings go, a list's items become sentences or an enumeration, and the marks go."""
    lines = [line for line in read_lines(markdown) if line.text]
    lines = [line for line in lines if not line.is_heading] or lines
    joined = "".join(leading_to(following, line) for line, following in pairwise(lines))
    last = lines[-1] if lines else Line(" ".join(markdown.split()))  # Such as "17."
    lacks_stop = is_whole and last.is_item and ". " in joined and not FINISHED.search(last.text)
    return joined + last.text + "." * lacks_stop


def leading_to(following: Line, line: Line) -> str:
    """Return the line with the marks that join it to the next. No colon leads to a list of whole
    sentences, since each must make sense if another is removed."""
    if line.text.endswith(":") and following.is_item and CLAUSE.match(following.text):
        *earlier, last = sentences.split(line.text)
        return "".join(earlier) + ("" if ANNOUNCES.search(last) else f"{last[:-1]}. ")
    return line.text + joint(line, following)


def joint(line: Line, following: Line) -> str:
    if FINISHED.search(line.text):
        return " "
    if line.is_fragment and following.is_fragment:
        return "; " if ":" in line.text else ", "
    is_wrapped = following.text[0].islower() and not (line.is_item or following.is_item)
    return " " if is_wrapped else ". "


def read_lines(markdown: str) -> Iterator[Line]:
    tokens, depth, cells = PARSER.parse(markdown), 0, list[str]()
    for place, token in enumerate(tokens):
        depth += token.nesting if token.tag == "li" else 0
        if token.type == "fence":
            yield Line(" ".join(token.content.split()))
        elif token.type == "tr_close" and cells:
            yield Line(f"{cells[0]}: {', '.join(cells[1:])}".removesuffix(": "), is_item=True)
            cells = []
        elif token.type == "inline":
            texts, parent = lines_of(token), tokens[place - 1].tag
            if parent == "td":
                cells += [text.replace(BOLD, "") for text in texts]
            else:
                yield from (as_line(text, depth > 0, parent != "p") for text in texts)


def lines_of(inline: Token) -> Iterator[str]:
    for is_break, parts in groupby(inline.children or (), lambda part: part.tag == "br"):
        if not is_break:
            yield "".join(BOLD if part.tag == "strong" else part.content for part in parts)


def as_line(marked: str, is_item: bool, is_heading: bool) -> Line:
    """A line that is all bold, or is a few words and a colon, is a heading too."""
    marked = " ".join(marked.split())
    if marked.startswith("\u2022"):
        marked, is_item = marked[1:].lstrip(), True
    if found := LABEL.fullmatch(marked) or (is_item and PLAIN_LABEL.fullmatch(marked)):
        label, rest = (part.replace(BOLD, "") for part in found.groups())
        return Line(rest if STANDS_ALONE.match(rest) else f"{label}: {rest}", is_item, is_heading)
    text = marked.replace(BOLD, "")
    is_bold = re.fullmatch(rf"{BOLD}[^{BOLD}]*[^{BOLD}.!?]{BOLD}:?", marked)
    is_title = (is_bold and not is_item) or HEADING.fullmatch(text)
    return Line(text, is_item, is_heading or bool(is_title))
