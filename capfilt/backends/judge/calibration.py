"""Turns a judge's log-odds of "Yes" into a margin, for which 0 is a sensible cut."""

from typing import NamedTuple

from capfilt.records import WEB, Text


class Calibration(NamedTuple):
    """Each kind of text has its own cut. A small judge doubts every name in an alt text, and
    believes most of what a captioner says."""

    web: float = 0
    caption: float = 0
    sentence: float = 0
    slope: float = 1

    def margin(self, text: Text, log_odds: float) -> float:
        of_captioner = self.sentence if text.is_sentence else self.caption
        return self.slope * (log_odds - (self.web if text.source == WEB else of_captioner))
