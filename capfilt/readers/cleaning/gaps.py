"""Each cleaning step leaves a mark where it took something out. This joins the text around them."""

import re

GAP = "\0"  # Repairing a text has removed any NULs that it had.
SEPARATORS = "-\N{EN DASH}\N{EM DASH}|/:;,·•»、\N{FULLWIDTH COMMA}\N{FULLWIDTH COLON}"
STOPS = ".!?。"
CLOSERS = ")]"
EMPTY_BRACKETS = re.compile(
    rf"[(\[<\"\N{{FULLWIDTH LEFT PARENTHESIS}}] ?{GAP}[{GAP} ,/|.]*+"
    r"[)\]>\"\N{FULLWIDTH RIGHT PARENTHESIS}]"
)
# Words that only announce what is gone, as in "Source: ..." or "A sofa. Call us at ...".
ANNOUNCEMENT = re.compile(
    rf"""(?ix) (?:
        \b (?: (?:image\ |photo\ )? (?:source|credits?) | url | link | web(?:site)? | e-?mail
            | contact | (?:tele)?phone | mobile ) \ ?:
      | \b (?: tel | fax | whatsapp | тел ) \.? :?
      | (?: ^ | (?<=[^\w\s]) | (?<=[^\w\s]\ ) | (?<={GAP}\ or\ ) | (?-i:\b(?=[A-Z][a-z])) )
        (?: call | e-?mail | contact | visit | see | via | (?:read\ |see\ )?more(?:\ info)? )
        (?:\ (?:us|me|now))? (?:\ (?:at|on))? :?
      | (?<={GAP}\ ) (?: or | and )
      | \b (?: at | from | via )
    ) (?=\ ?{GAP})
    | (?<={GAP}) \ for\ (?: more (?:\ (?:info|information|details))? | info | details ) (?!\ ?\w)"""
)


def stands_alone(text: str, start: int, end: int) -> bool:
    """Whether a span is set off by punctuation, as in "Red shoes | Example.com", and is not part of
    a sentence, as in "The offices of Example.com in Seattle"."""
    before, after = text[max(0, start - 3) : start].rstrip(" "), text[end : end + 3].lstrip(" ")
    return before[-1:] in f"{SEPARATORS}{GAP}\n([.©" and after[:1] in f"{SEPARATORS}{GAP}\n)]."


def closed(text: str) -> str:
    lines = (" ".join(line.split()) for line in text.splitlines())
    text = "\n".join(filter(None, map(joined, lines)))
    return text if text.strip(f"{SEPARATORS}{STOPS}{CLOSERS}([ \n") else ""


def joined(line: str) -> str:
    line = EMPTY_BRACKETS.sub(GAP, ANNOUNCEMENT.sub(GAP, line))
    kept: list[str] = []
    between = ""
    pieces = line.split(GAP)
    for number, piece in enumerate(pieces):
        start = piece.lstrip(f"{SEPARATORS}{STOPS} ") if number else piece
        words = start.rstrip(f"{SEPARATORS} ") if number < len(pieces) - 1 else start
        between += piece[: len(piece) - len(start)]
        if words:
            kept += [joint(kept[-1], between, words), words] if kept else [words]
            between = start[len(words) :]
    return "".join(kept)


def joint(before: str, punctuation: str, after: str) -> str:
    """Return what goes between two pieces: at most one of the punctuation marks around the gap."""
    if after[0] in CLOSERS or before[-1] in "([":
        return ""
    marks = punctuation.replace(" ", "")
    if before[-1] in STOPS or not marks:
        return " "
    mark = next((mark for mark in marks if mark in STOPS), marks[0])
    return f"{mark} " if mark in f"{STOPS},;:" else f" {mark} "
