"""Removes what a model says to its user, or says about "the image". Only English is recognised."""

import re
from itertools import takewhile

from capfilt.rules import sentences


def pattern(expression: str) -> re.Pattern[str]:
    return re.compile(expression.replace("'", "['\u2019]"), re.IGNORECASE)


PICTURE = r"(?:image|picture|photo(?:graph)?)"
ANSWER = (
    r"(?:description|caption|breakdown|summary|analysis|overview|sentence|alt[ -]text|tag|keyword"
    r"|option|answer|detail|element|feature)s?"
)
# These go whole. "Here is a dog" is a caption, and so is "Sure deodorant".
OPENER = pattern(
    r"(?:sure(?: thing)?|certainly|of course|absolutely|okay|ok|alright|no problem|got it)[,.!:]+ *"
    r"|i(?:'d| would|'m| am|'ll| will)(?: be)? (?:happy|glad) to[^.!:]*[.!:]+ *"
    r"|(?:let me|let's|i'll|i will|i can) (?:describe|help|provide|break|analy[sz]e)[^.!:]*[.!:] *"
    r"|(?:based on [^,.]*, )?(?:here|below|the following)(?:'s| is| are) "
    rf"(?:[^.!:]*\b(?:{ANSWER}|what|how|look|take|attempt|{PICTURE})\b[^.!:]*:"
    r"|(?:what|(?:[\w,-]+ ){0,5}(?:description|caption|breakdown)s?)\b[^.!:]*[.!]) *"
    r"|here (?:you go|it is)[.!:] *"
    r"|(?:(?:image|photo|short|brief|detailed|overall|final|general) )*"
    r"(?:description|caption|summary|alt[ -]text|tag|keyword|option|answer)s?"
    r"(?: 1)?(?: \([^)]*\))?: *|(?:overall|assistant): *"
)
# From one of these on, the model has stopped describing.
CLOSER = pattern(
    r"\W*(?:(?:please |just )?(?:let me know|feel free to)|(?:i )?hope (?:this|that|it) "
    r"|(?:would|do) you (?:like|want|need|have)|(?:is there )?anything else|want me to|shall i "
    r"|if you(?:'d| would)? (?:like|want|need|prefer|have (?:any|more|other|further|specific))\b"
    r"|i can (?:also )?(?:provide|help|give|write|make|adjust)|(?:option|caption) 2\b)"
)
MEDIUM = rf"(?:{PICTURE}|illustration|painting|drawing|screenshot|sketch|render(?:ing)?)"
SEEMS = r"(?:(?:appears|seems) to )?"
SHOWS = (
    rf"(?:(?:also|clearly|primarily|mainly|prominently) )?{SEEMS}(?:(?:show|depict|feature|display"
    r"|capture|portray|present|contain|showcase|illustrate)s?|is (?:showing|depicting|of))"
)
GIVEN = r"(?:(?:provided|given|uploaded|attached) )?"
PROVIDED = r"(?: (?:that )?you(?:'ve| have)? (?:provided|shared|uploaded|sent)| provided)?"
SEE = r"(?:(?:i|we|you|one) (?:can )?(?:also )?see:? (?:that )?)"


def frames(picture: str) -> re.Pattern[str]:
    """The words that may go from the start of a sentence, so that its subject is left."""
    this = rf"(?:the|this) {GIVEN}{picture}{PROVIDED}"
    return pattern(
        rf"(?:{this} {SHOWS}:? (?:that )?(?!how |what |no |in |on |and )"
        rf"|(?:{this}|this) {SEEMS}(?:is|be) (?:an? {PICTURE} (?:of|showing|depicting) "
        rf"|(?=an? (?:[\w,-]+ ){{0,5}}(?:{MEDIUM}|close-up|view|shot|portrait)\b))"
        rf"|{this} {SEEMS}(?:is|be) (?=an? )|(?:in|based on) {this},? (?!(?:of|on|is|are) ){SEE}?"
        rf"|{SEE})(?=\S)"
    )


# Later on, "the picture" may be one that hangs on a wall.
FIRST_FRAME, LATER_FRAME = frames(rf"(?:{PICTURE}|scene)"), frames("image")
# Here the frame says something: "This black-and-white photo shows", "The painting depicts".
TELLING_FRAME = pattern(
    rf"(?:the|this) (?P<kind>(?:(?!(?:of|in|on|with|an?|the) )[\w,-]+ ){{0,4}}{MEDIUM}) {SHOWS} "
    r"(?=an? |the |two |three |several )"
)
# "The image shows a dog and appears to be old": the second verb loses its subject with the frame.
SECOND_VERB = pattern(r",? and (?=(?:appears|seems|(?:is|was) taken|conveys|captures|shows) )")
QUOTED = re.compile(r'["\u201c]([^"\u201c\u201d]+)["\u201d]')


def without_chatter(text: str) -> str:
    first, *later = sentences.split(without_openers(text))
    kept = [first, *takewhile(lambda sentence: not CLOSER.match(sentence), later)]
    if quoted := QUOTED.fullmatch("".join(kept).strip()):
        kept = sentences.split(quoted[1])
    rest = (unframed(without_openers(sentence), LATER_FRAME) for sentence in kept[1:])
    return "".join([unframed_first(kept[0]), *rest]).strip()


def without_openers(text: str) -> str:
    start = 0
    while opener := OPENER.match(text, start):
        start = opener.end()
    return capitalized(text[start:]) if start and "." in text[start:] else text[start:]


def unframed_first(sentence: str) -> str:
    if not FIRST_FRAME.match(sentence) and (frame := TELLING_FRAME.match(sentence)):
        article = "An" if frame["kind"][0].lower() in "aeiou" else "A"
        return f"{article} {frame['kind']} of {SECOND_VERB.sub('. It ', sentence[frame.end() :])}"
    return unframed(sentence, FIRST_FRAME)


def unframed(sentence: str, frame: re.Pattern[str]) -> str:
    if not (found := frame.match(sentence)):
        return sentence
    rest, was_subject = sentence[found.end() :], not found[0].lower().startswith("in ")
    return capitalized(SECOND_VERB.sub(". It ", rest) if was_subject else rest)


def capitalized(text: str) -> str:
    """A name such as iPhone keeps its spelling."""
    return text if text[1:2].isupper() else text[0].upper() + text[1:]
