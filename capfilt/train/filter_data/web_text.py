"""Restyles a true caption as web text that is still true, and makes junk texts that never are.

Alt texts are fragments, name people and places, and carry dates and boilerplate. A filter that has
seen only whole captions takes all of that for a mismatch.
"""

import re
from random import Random

# A phrase ends before one of these.
JOINTS = re.compile(
    r" (?=(?:in|on|at|with|near|by|over|under|through|across|down|into|while|as|that|is|are"
    r"|and an?|next to|behind|beside|along|against|from|during|outside|inside|wearing|holding) )"
    r"| (?=(?!building|ceiling|clothing|living|swimming pool|parking|dining|king|thing)\w{3,}ing )"
)
OPENERS = re.compile(r"^(?:(?:there|this|is|are|in|on|at|with|near|by|while|as|and|that) )+")
CLOSERS = re.compile(r"(?: (?:is|are|that|and))+$")
ARTICLES = re.compile(r"\b(?:an?|the|some|is|are) ")
SUBJECT = r"^(?:an?|the|one)? ?(?:\w+ ){0,2}?"
PEOPLE = {
    re.compile(rf"{SUBJECT}(?:man|guy|boy|male|person|player|\w+boarder|skier|surfer|rider)\b"): (
        "adam ahmed alexei andrew anton carlos charles daniel david diego edward erik francois "
        "george giovanni hans henry hiroshi ivan jack james jan john jose kevin lars luis marco "
        "mark martin michael omar patrick paul pedro peter pierre raj richard robert samuel "
        "stefan thomas tom victor wei william"
    ),
    re.compile(rf"{SUBJECT}(?:woman|lady|girl|female)\b"): (
        "aisha alice amy ana anna barbara carmen catherine claire elena elizabeth emily emma eva "
        "fatima hannah helen ingrid isabel jane jennifer julia karen kate laura linda lucy "
        "margaret maria marie mary mei nina olga priya rachel rosa sarah sofia susan yuki"
    ),
}
PLACES = (
    "alaska, amsterdam, argentina, athens, australia, bavaria, berlin, boston, brazil, brittany, "
    "california, canada, chicago, chile, colorado, cornwall, denmark, dublin, england, florida, "
    "france, germany, greece, hamburg, ireland, italy, kenya, lisbon, london, los angeles, "
    "madrid, melbourne, mexico, michigan, montreal, moscow, new york, new zealand, norway, ohio, "
    "ontario, oregon, paris, poland, portugal, prague, quebec, rome, scotland, seattle, spain, "
    "stockholm, sweden, sydney, the netherlands, tokyo, toronto, vienna, virginia, wales"
)
LANDMARKS = "park|street|county|valley|festival|museum|university|centre|bay|hill|road|island"
MONTHS = "january february march april may june july august september october november december"
BOILERPLATE = (
    "{text} stock photo|{text} - stock image|{text}, royalty free|{text} photo|{text} wallpaper"
    "|photo of {text}|photograph of {text}|image of {text}|view of {text}|close-up of {text}"
    "|a colour photograph showing {text}|free picture: {text}|file: {text}.jpg|{text} ({number})"
    "|{text}. photo by {name}|{text} (credit: {name})|{text} - {word} news|{text} - {word}.com"
    "|an example of {text}|typical {text}|{word}: {text}|{text}, known as {word}|the {word} {text}"
)
SETTINGS = (
    "{text} in {place}|{text}, {place}|{text} at {site}|{text} near {word}, {place}|{site} {text}"
    "|{text} at {site} in {place}|{word} {text}|{text} of {word}|{text} during the {year} {site}"
)
DATES = "{text} in {year}|{text}, {year}|{text} ({year})|{text}, {month} {year}|{year} {text}"
JUNK = (
    "img_{number}.jpg|dsc{number}|p{number}{number}.jpeg|{hash}|{hash}.png|{word}_{number}.jpg"
    "|image|photo {digit}|picture {digit} of {number}|untitled|thumbnail|no description|alt text"
    "|click here for a larger version|view full size|read more|next|loading...|advertisement"
    "|share this on social media|subscribe to our newsletter|add to basket|best price, order today"
    "|copyright {year}, all rights reserved|www.{word}.com|https://{word}.org/{hash}|{number}"
    "|posted on {month} {digit}, {year}|uploaded by {word}{digit}|{number} x {number} pixels"
    "|this picture is no longer available|sign in to leave a comment|home > gallery > page {digit}"
)
ONSETS = "b br ch d f g gr h j k kr l m n p r s sh st t tr v w z"
ENDINGS = "a berg by en er ford i in is o ov sen ski son ton us ville"


def restyle(caption: str, rng: Random) -> str:
    text = " ".join(caption.lower().rstrip(". ").split())
    if rng.random() < 0.7:
        text = with_a_name(text, rng)
    if rng.random() < 0.7:
        text = fragment(text, rng)
    if rng.random() < 0.5:
        text = ARTICLES.sub("", text)
    for patterns, share in (SETTINGS, 0.45), (DATES, 0.2), (BOILERPLATE, 0.3):
        if rng.random() < share:
            text = fill(patterns, rng, text)
    return text


def junk(rng: Random) -> str:
    return fill(JUNK, rng)


def phrases(text: str) -> list[str]:
    return JOINTS.split(text)


def fragment(text: str, rng: Random) -> str:
    """One or two phrases: mostly the first, which has the subject."""
    parts = phrases(text)
    start = 0 if rng.random() < 0.65 else rng.randrange(len(parts))
    piece = " ".join(parts[start : start + rng.randint(1, 2)])
    piece = CLOSERS.sub("", OPENERS.sub("", piece))
    return piece if len(piece.split()) > 1 else text


def with_a_name(text: str, rng: Random) -> str:
    for subject, names in PEOPLE.items():
        if subject.match(text):
            return subject.sub(f"{rng.choice(names.split())} {made_up_word(rng)}", text)
    return text


def made_up_word(rng: Random) -> str:
    """Invent a word that the tokenizer breaks into pieces, as it does rare names."""
    syllables = (
        rng.choice(ONSETS.split()) + rng.choice("aeiou") + rng.choice(["", "", *"lnrs"])
        for _ in range(rng.randint(1, 2))
    )
    return "".join(syllables) + rng.choice("dklmnrt") + rng.choice(ENDINGS.split())


def fill(patterns: str, rng: Random, text: str = "") -> str:
    place = rng.choice(PLACES.split(", "))
    return rng.choice(patterns.split("|")).format(
        text=text,
        word=made_up_word(rng),
        name=f"{rng.choice(' '.join(PEOPLE.values()).split())} {made_up_word(rng)}",
        place=rng.choice([place, place, made_up_word(rng)]),
        site=f"{rng.choice([place, made_up_word(rng)])} {rng.choice(LANDMARKS.split('|'))}",
        year=rng.randint(1985, 2024),
        month=rng.choice(MONTHS.split()),
        digit=rng.randint(1, 28),
        number=rng.randint(100, 9999),
        hash=f"{rng.getrandbits(48):x}",
    )
