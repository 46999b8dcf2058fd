"""Takes out phone numbers, and leaves the dates, sizes and part numbers that resemble them."""

import re
from collections.abc import Iterator

import phonenumbers
from phonenumbers import Leniency, PhoneNumberMatcher, ValidationResult

from capfilt.readers.cleaning.gaps import GAP

# A run of digits and separators. Most texts have none, and skip the slower search.
DIGITS = re.compile(r"(?<![\w$€£#+.])[+(]{0,2}\d(?:[ ()./-]{0,3}\d){6,}+")
NORTH_AMERICAN = re.compile(
    r"(?<![\w.-])(?:\+?1[ .-]?)?(?:\(\d{3}\) ?\d{3}[ .-]|[2-9]\d\d([.-])\d{3}\1)\d{4}(?![.-]?\w)"
)
# A number with no country code counts only if it is grouped just as one of these writes it.
REGIONS = ("GB", "FR", "DE", "AU", "JP", "IN", "RU")
NATIONAL = re.compile(r"\(?0[1-9]\d{0,3}\)?[ .-]\d|8 ?\(\d{3}\)")
LABEL = r"(?:call(?: us| me| now)?(?: at| on)?|(?:tele)?phone|mobile|tel|fax|whatsapp|тел(?:ефон)?)"
PHONE_LABEL = re.compile(rf"(?i)\b{LABEL}(\.?:|\.)? ?\Z")
VERB = re.compile(rf"(?i)\bcall(?: us| me| now)?(?: at| on)?:? ?(?={GAP})")
PART_LABEL = re.compile(r"(?i)\b(?:isbn|sku|mpn|oem|p/?n|part|model|item|serial|id)\b[ no.:#]*\Z")
DATE_OR_DECIMAL = re.compile(
    r"(?:1[5-9]|20)\d\d ?[./ -] ?\d\d?(?:\d\d)?\b|\d\d?([./-])\d\d?\1\d{4}|\+?\d+\.\d{4,}[ ,]"
)
LONGEST_LABEL, LONGEST_NUMBERS = 20, 60


def without_phone_numbers(text: str) -> str:
    def replacement(found: re.Match[str]) -> str:
        digits, before = found[0], text[max(0, found.start() - LONGEST_LABEL) : found.start()]
        if len(digits) > LONGEST_NUMBERS or PART_LABEL.search(before):
            return digits
        # Include what follows, so that "555-123-4567B" is not taken for a phone number.
        if spans := sorted(numbers_in(digits + text[found.end() : found.end() + 2])):
            return digits[: spans[0][0]] + GAP + digits[max(end for _, end in spans) :]
        return GAP if is_labelled(digits, before) else digits

    shorter = DIGITS.sub(replacement, text)
    return text if shorter == text else VERB.sub(GAP, shorter)


def numbers_in(digits: str) -> Iterator[tuple[int, int]]:
    yield from (number.span() for number in NORTH_AMERICAN.finditer(digits))
    if DATE_OR_DECIMAL.match(digits):
        return
    if "+" in digits:
        for found in PhoneNumberMatcher(digits, None, Leniency.POSSIBLE):
            length = phonenumbers.is_possible_number_with_reason(found.number)
            if length == ValidationResult.IS_POSSIBLE:
                yield found.start, found.end
    elif NATIONAL.match(digits):
        for region in REGIONS:
            for found in PhoneNumberMatcher(digits, region, Leniency.EXACT_GROUPING, max_tries=2):
                if found.start == 0 and sum(map(str.isdigit, found.raw_string)) >= 10:
                    yield found.start, found.end
                    return


def is_labelled(digits: str, before: str) -> bool:
    """Whether the words `before` make the digits a phone number. "Tel:" always does, but after a
    bare "phone", a short number may be a model or a size."""
    if not (label := PHONE_LABEL.search(before)) or DATE_OR_DECIMAL.match(digits):
        return False
    count = sum(map(str.isdigit, digits))
    return count <= 15 and bool(label[1] or count >= 9 or re.fullmatch(r"\d{3}-\d{4}", digits))
