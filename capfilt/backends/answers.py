"""Turns a model's answer into a caption, or into the reason why it is unusable."""

import re

from capfilt.backends.tidying.chatter import without_chatter
from capfilt.backends.tidying.markdown import as_prose
from capfilt.records import SYNTHETIC, Text
from capfilt.rules import sentences

# These reasons are written to `decisions`, so their wording is public.
EMPTY = "empty caption"
REFUSED = "the captioner refused"
CUT_SHORT = "no whole sentence within --max-new-tokens"
ONLY_THOUGHT = "--max-new-tokens was spent on thinking"

THINKING_STARTS = re.compile(r"\s*(<(think|thinking|thought)>|\[THINK\]|\u25c1think\u25b7)")
THINKING_ENDS = re.compile(r"</(think|thinking|thought)>|\[/THINK\]|\u25c1/think\u25b7")
# Where the template holds the opening tag, thinking that was cut off shows only by how it starts.
TALKS_TO_ITSELF = re.compile(
    r".{0,120}?\b(the user (wants|asks|asked|is asking|has asked|needs|requests)|thinking process"
    r"|let(['\u2019]s| me) (see|think|look|analy[sz]e|figure|tackle|start|check|try|describe)"
    r"|(i|we) (need to|should|must|have to) (describe|write|look|figure|analy[sz]e|answer))\b",
    re.IGNORECASE | re.DOTALL,
)
ANSWER_MARKS = re.compile(r"</?answer>|<\|(begin|end)_of_box\|>")
COMMA = re.compile(r"(?<!\d),|,(?!\d)")
WORDS_A_TAG = 3
REFUSAL = re.compile(
    r"((i'm |i am )?sorry|i apologi[sz]e|unfortunately|as an ai[\w ]*)?[,.]? ?(but )?"
    r"i( can't| cannot| can not| won't|( am|'m) (unable|not able))\b",
    re.IGNORECASE,
)


def whole_sentences(text: str) -> str:
    """Cut off an unfinished last sentence. One that ends in "3." may have gone on with "5"."""
    finished = re.sub(r"(?<=\d)\.\Z", "", text)
    return text[: max(sentences.ends(finished), default=0)].rstrip()


def tags_in(text: str) -> list[str]:
    """Return the items of a text that is one list of at least four short ones, or else none."""
    items = [item.strip() for item in COMMA.split(text)]
    is_short = len(" ".join(items).split()) <= WORDS_A_TAG * len(items)
    return items if len(items) >= 4 and is_short and len(sentences.split(text)) == 1 else []


def as_caption(text: str, numbers: dict[str, float], hit_limit: bool = False) -> Text:
    if hit_limit:
        if not (whole := whole_sentences(text)):
            return Text(SYNTHETIC, text, numbers, CUT_SHORT)
        text = whole
    return Text(SYNTHETIC, text, numbers, None if text.strip() else EMPTY)


def answer_start(said: str, hit_limit: bool) -> int:
    """Return where a model's thinking ends. That is the end of `said` if it never got further."""
    if ends := [end.end() for end in THINKING_ENDS.finditer(said)]:
        return ends[-1]
    is_thinking = THINKING_STARTS.match(said) or (hit_limit and TALKS_TO_ITSELF.match(said))
    return len(said) if is_thinking else 0


def from_assistant(said: str, numbers: dict[str, float], hit_limit: bool) -> Text:
    """Make a caption of an instruction-following model's answer, which may begin with its
    reasoning, be in Markdown, talk to the user, or be a refusal."""
    answer = ANSWER_MARKS.sub("", said[answer_start(said, hit_limit) :]).strip()
    if hit_limit and said.strip() and not answer:
        return Text(SYNTHETIC, " ".join(said.split()), numbers, ONLY_THOUGHT)
    if answer.startswith(("{", '["', "[{")):  # The prompt has asked for JSON.
        return as_caption(" ".join(answer.split()), numbers, hit_limit)
    prose = as_prose(answer, is_whole=not hit_limit)
    caption = without_chatter(prose)
    if any(REFUSAL.match(text.replace("\u2019", "'")) for text in (prose, caption)):
        return Text(SYNTHETIC, prose, numbers, REFUSED)
    if (tags := tags_in(caption)) and not (hit_limit and whole_sentences(caption)):
        # The last may be unfinished, and small models repeat themselves.
        whole = filter(None, tags[:-1] if hit_limit else tags)
        return as_caption(", ".join(dict.fromkeys(whole)), numbers)
    return as_caption(caption, numbers, hit_limit)
