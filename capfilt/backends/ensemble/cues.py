"""What the wording of a long caption's sentence says of its chance to be true."""

import re

# The kinds of claim that captioners most often invent, and that the filters can hardly check.
PARTICULARS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\b(left|right)\b",
        r'["\u201c\d]',
        r"\b(two|three|four|five|six|single|both|each)\b",
        r"\b(hands?|arms?|legs?|feet|head|holding|facing|looking)\b",
        r"\b(red|orange|yellow|green|blue|purple|pink|brown|black|white|gr[ae]y|beige|gold|silver)\b",
    )
]
# A remark on the whole picture names no object, so the filters score it low even when it is true.
OVERALL = re.compile(
    r"The (\w+ )?(light(ing)?|colou?rs|scene|setting|mood|atmosphere)\b", re.IGNORECASE
)
CUES = ("particulars", "overall")


def cues(sentence: str) -> dict[str, float]:
    return {
        "particulars": sum(bool(kind.search(sentence)) for kind in PARTICULARS),
        "overall": bool(OVERALL.match(sentence)),
    }
