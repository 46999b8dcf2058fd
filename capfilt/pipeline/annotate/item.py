"""What is known of one image as it goes through the models."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from capfilt.backends.base import Description
from capfilt.io.prefetch import Decoded
from capfilt.records import SYNTHETIC, WEB, Text
from capfilt.rules.columns import SCORES
from capfilt.rules.reasons import NOTHING_LEFT


class Stored(NamedTuple):
    """What a pass's table has for one image."""

    texts: list[Text]
    context: str | None
    lacks: str | None


@dataclass
class Item:
    image: Decoded
    descriptions: dict[str, Description | None] = field(default_factory=dict)
    captions: list[Text] | None = None
    context: str | None = None
    """What its captions were made from, beside the image."""
    scored: list[Text] = field(default_factory=list)
    is_new: bool = True
    """Whether no table of captions has heard of it."""
    is_recalled: bool = False
    """Whether its results were all stored already."""
    is_ruled_out: bool = False
    wants_captions: bool = False

    @staticmethod
    def recalled(
        image: Decoded,
        captions: Stored | None,
        scores: Stored | None,
        descriptions: dict[str, Description | None],
    ) -> "Item":
        item = Item(image, descriptions, is_new=not captions, is_recalled=bool(captions or scores))
        if captions and not captions.lacks:
            item.captions, item.context = captions.texts, captions.context
        if scores and scores.lacks != SCORES:
            item.scored = [text for text in scores.texts if not text.problem]
        return item

    @property
    def web_texts(self) -> list[Text]:
        texts = self.image.sample.texts
        return [Text(WEB, text, problem=None if text else NOTHING_LEFT) for text in texts]

    @property
    def unscored(self) -> list[Text]:
        """All of a source's texts if any has changed, since a filter may compare them."""
        sources = {WEB: self.web_texts, SYNTHETIC: self.captions or []}
        usable = {name: [t for t in texts if not t.problem] for name, texts in sources.items()}
        return [
            text
            for source, texts in usable.items()
            if [t.text for t in texts] != [t.text for t in self.scored if t.source == source]
            for text in texts
        ]

    def add_scores(self, scored: Iterable[Text]) -> None:
        new = list(scored)
        sources = {text.source for text in new}
        self.scored = [text for text in self.scored if text.source not in sources] + new

    def texts(self) -> list[Text]:
        """The web's and then the captions, with their scores if all have them."""
        texts = self.web_texts + (self.captions or [])
        if self.unscored:
            return texts
        scored = {
            own: iter([t for t in self.scored if t.source == own]) for own in (WEB, SYNTHETIC)
        }
        return [text if text.problem else next(scored[text.source]) for text in texts]
