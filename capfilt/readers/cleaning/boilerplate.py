"""Takes out what stock sites add to a title. The same words within a sentence are left."""

import re

from capfilt.readers.cleaning.gaps import GAP, SEPARATORS, STOPS, stands_alone

MEDIUM = (
    r"(?:photo(?:graph)?s?|photography|images?|pictures?|illustrations?|vectors?(?: art)?"
    r"|clip ?arts?|footage|videos?|graphics)"
)
# After a word, as in "gluten free", a bare "free" belongs to the title.
QUALITY = r"(?:royalty[ -]free|high[ -]res(?:olution)?|hi-res|editorial|premium|(?<!\w )free)"
STOCK = rf"(?:{QUALITY} ){{0,3}}(?<!rolling )(?<!live )stock[ -]{MEDIUM}(?: {MEDIUM})?"
AGENCY = (
    r"(?:shutterstock|getty ?images|istock(?:photo)?|alamy|dreamstime|123rf|depositphotos|colourbox"
    r"|adobe stock|fotolia|bigstock|freepik|vectorstock|vecteezy|pixabay|unsplash|pexels)(?:\.com)?"
)
CODE = r"(?=[a-z]{0,9}\d)[a-z\d]{5,20}"
# These are boilerplate wherever they end a clause.
PHRASES = (
    STOCK,
    rf"royalty[ -]free(?: (?:svg|{MEDIUM})){{0,2}}",
    rf"download (?:this )?{MEDIUM} now",
    rf"(?:image|photo|stock|{AGENCY}) (?:id|no\.?|number) ?[:#]? ?{CODE}",
    r"all rights reserved",
    r"click (?:here |image |photo )?(?:to (?:enlarge|zoom)|for (?:a )?larger (?:image|view))",
    r"stock-?(?:fotos?|bild(?:er)?|fotografie|vektor(?:grafik)?)|lizenzfreie[sr]? \w{4,12}",
    r"banque d\Wimages|(?:photo|image)s? (?:libres? de droits?|de stock)",
    r"(?:foto|imagen|imagem|vector)(?:s|es)? de (?:stock|archivo)|(?:foto|immagini) stock",
    r"(?:лицензионн\w\w )?стоков\w\w (?:фото\w{0,6}|изображени\w|иллюстраци\w|вектор\w{0,3})",
)
# These are boilerplate only where they stand alone, or follow one of the above.
LABELS = (AGENCY, r"(?:free|premium) (?:photo|vector)", r"news photo", r"edit now")
# What may trail any of them: "..., Pictures & Images. Image 12345678".
TRAILERS = (
    rf"{MEDIUM} of [^.{GAP}]{{1,80}}? - \d{{5,12}}",
    rf"(?:{MEDIUM} )?#?\d{{3,12}}",
    r"© ?[\w.@-]{1,40}",
    rf"{MEDIUM}(?! (?!and )\w)",
)
PHRASE, LABEL, TRAILER = map("|".join, (PHRASES, LABELS, TRAILERS))
JOINT = rf"[{SEPARATORS}{GAP} .&(]{{1,5}}(?:and )?"
# Several in a row, as in "Stock Photo (Royalty Free) 12345 | Shutterstock".
SERIES = re.compile(
    rf"(?i)(?<![\w-])(?:(?P<phrase>{PHRASE})|{LABEL})\b"
    rf"(?:{JOINT}(?:{PHRASE}|{LABEL}|{TRAILER})\b(?:\)(?= ?[\d|-]))?)*+"
)
END_OF_CLAUSE = rf"(?!-\w)(?= {{0,3}}(?:[{SEPARATORS}{STOPS}{GAP}\n()\[\]©]|\Z))"
# These have a shape of their own, and go wherever they stand.
FORMULAS = (
    rf"\A(?:download this )?{STOCK}(?: of)?(?=:? [^\W\d])(?! (?:and|{PHRASE}|{LABEL})\b)",
    rf"\A(?:an? )?(?:{STOCK}|royalty[ -]free {MEDIUM}) of\b",
    r"\b(?:[a-z\d]{5,8} )?from alamy\Ws library of millions[^.]{0,80}\.?",
    r"(?<=download image now) - [^|\n]{1,200}?(?= - istock|\Z)",
    r"(?:\b(?:photo|image|picture)(?: by| credit:?)|\bcredit:|(?<![\w ])(?:photo|image):|©) ?"
    rf"[^()\n©:]{{0,60}}?\b{AGENCY}(?: stock photo| for [\w ]{{1,30}})?{END_OF_CLAUSE}",
    r"(?:\bcopyright (?:© ?|\(c\) )?|© ?)\d{4}(?:-\d{4})?(?: \w{1,20}){0,3}" + END_OF_CLAUSE,
)
FORMULA, CLAUSE_END = re.compile("(?i)" + "|".join(FORMULAS)), re.compile(END_OF_CLAUSE)
# Every match contains one of these. Most texts have none, and skip the slower patterns.
HINT = re.compile(
    rf"stock|free|right|©|click|download|premium|news photo|(?:image|photo) (?:id|n)|{AGENCY}"
    r"|lizenz|banque|droit|archivo|стоков"
)


def without_boilerplate(text: str) -> str:
    if not HINT.search(text.lower()):
        return text
    text = FORMULA.sub(GAP, text)

    def replacement(series: re.Match[str]) -> str:
        words, (start, end) = series[0], series.span()
        if not (
            CLAUSE_END.match(text, end) and (series["phrase"] or stands_alone(text, start, end))
        ):
            return words
        leaves_bracket = words.count("(") > words.count(")") and text.startswith(")", end)
        return f"({GAP}" if leaves_bracket else GAP

    return SERIES.sub(replacement, text)
