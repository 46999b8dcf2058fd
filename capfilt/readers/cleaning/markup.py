"""Takes out HTML, BBCode and Markdown's links, and keeps the words that they enclose.

An HTML parser would also take `<PERSON>`, `<lora:ink:0.8>` and "a<b and c>d" for tags.
"""

import re

INLINE = re.compile(
    "a|abbr|b|big|cite|code|del|em|font|i|ins|mark|q|s|small|span|strike|strong|sub|sup|tt|u|wbr"
)
BLOCK = re.compile(
    "article|blockquote|body|br|center|dd|div|dl|dt|figcaption|figure|h[1-6]|head|hr|html|img|li"
    "|ol|p|pre|section|table|tbody|td|th|thead|tr|ul"
)
# Each search stops at the next opening mark, so unclosed marks can't make it slow.
UNSEEN = re.compile(
    r"(?is)<(script|style)\b[^<>]*+>(?:(?!</?\1).)*+</\1\s*>|<!--(?:(?!<!--|-->).)*+-->"
    r"|<(?:!doctype|\?xml)[^<>]*+>"
)
CDATA = re.compile(r"(?s)<!\[CDATA\[((?:(?!<!\[|\]\]>).)*+)\]\]>")
TAG = re.compile(r"(?i)<(/?)([a-z][a-z0-9]*+(?:[:-][a-z]++)?)((?:\s[^<>]*+)?/?)(>|\Z)")
ATTRIBUTE = re.compile(r"""\s[\w:-]++\s?=\s?["'\w#/\\]""")
BBCODE = re.compile(
    r"(?i)\[(/?)(b|i|u|s|url|img|color|size|font|quote|center|caption)(?:[= ][^\[\]]*+)?\]"
)
MARKDOWN_LINK = re.compile(r"!?\[([^\[\]]*+)\]\((?:https?:|www\.|/)[^()\[]*+\)")
MARKDOWN_BOLD = re.compile(r"(?<![\w*])\*\*(\w[^*\n]*+)(?<! )\*\*(?![\w*])")


def without_markup(text: str) -> str:
    if "<" in text:
        text = without_tags(CDATA.sub(r"\1", UNSEEN.sub(" ", text)))
    if "[" in text:
        text = MARKDOWN_LINK.sub(r"\1", without_bbcode(text))
    return MARKDOWN_BOLD.sub(r"\1", text) if "**" in text else text


def without_tags(text: str) -> str:
    paired = {tag[2].lower() for tag in TAG.finditer(text) if tag[1]}

    def replacement(tag: re.Match[str]) -> str:
        name, rest, is_cut_off = tag[2].lower(), tag[3].strip(), not tag[4]
        is_known = bool(INLINE.fullmatch(name) or BLOCK.fullmatch(name)) or name in paired
        if is_cut_off:
            is_tag = is_known and bool(tag[1] or ATTRIBUTE.match(tag[3]))
        else:
            is_tag = rest == "/" or (is_known and not rest) or bool(ATTRIBUTE.search(tag[3]))
        return tag[0] if not is_tag else "" if INLINE.fullmatch(name) else " "

    return TAG.sub(replacement, text)


def without_bbcode(text: str) -> str:
    """Remove only codes that are closed, since "[b]" alone may label a figure."""
    paired = {code[2].lower() for code in BBCODE.finditer(text) if code[1]}
    return BBCODE.sub(lambda code: "" if code[2].lower() in paired else code[0], text)
