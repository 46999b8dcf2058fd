"""Values as people read them, in the terminal and in the report."""

import re
from datetime import timedelta

CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str, limit: int | None = None) -> str:
    """Escape the control characters that would act on a display, and shorten the text to
    `limit`."""
    if limit and len(text) > limit:
        text = text[: limit - 3] + "..."
    return CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
