"""What is known of one image on its way through the models, and its rows in their tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from capfilt.backends.base import MARGIN, Description
from capfilt.io.prefetch import Decoded
from capfilt.io.tables import iterate_rows
from capfilt.readers.fields import numeric_fields
from capfilt.readers.splits import split_field
from capfilt.records import SYNTHETIC, WEB, Sentence, Shard, Text
from capfilt.rules.columns import (
    CAPTIONS,
    LACKS,
    ORIGINAL,
    PICTURES,
    SCORES,
    SENTENCES,
    SPLIT,
    added_numbers,
)
from capfilt.rules.reasons import NOTHING_LEFT
from capfilt.rules.sentences import to_judge

Row = dict[str, Any]

NO_TEXT = "no text"


@dataclass
class Item:
    image: Decoded
    descriptions: dict[str, Description | None] = field(default_factory=dict)
    """By the name of the image pass."""
    captions: list[Text] | None = None
    context: str | None = None
    """What its captions were made from, beside the image."""
    scored: list[Text] = field(default_factory=list)
    is_new: bool = True
    """Whether no table of captions has a row for it."""
    is_recalled: bool = False
    """Whether its results were all stored already."""
    is_ruled_out: bool = False
    wants_captions: bool = False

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

    def forget_whole_scores(self) -> None:
        """Have the captions scored again, if one of several sentences was scored only whole."""
        captions = (text for text in self.scored if text.source == SYNTHETIC)
        if any(text.sentences is None and to_judge(text.text) for text in captions):
            self.scored = [text for text in self.scored if text.source != SYNTHETIC]

    def texts(self) -> list[Text]:
        """The web texts and then the captions, with their scores if all have them."""
        texts = self.web_texts + (self.captions or [])
        if self.unscored:
            return texts
        scored = {s: iter([t for t in self.scored if t.source == s]) for s in (WEB, SYNTHETIC)}
        return [text if text.problem else next(scored[text.source]) for text in texts]

    def caption_rows(self) -> list[Row]:
        lacks = CAPTIONS if self.captions is None else None
        return rows_of(self.image, self.captions or [], {"context": self.context, LACKS: lacks})

    def score_rows(self, has_captioner: bool) -> list[Row]:
        lacks, sample = (
            CAPTIONS if has_captioner and self.captions is None else None,
            self.image.sample,
        )
        rows = rows_of(self.image, self.texts(), {LACKS: SCORES if self.unscored else lacks})
        if not sample.problem:
            for index, row in enumerate(rows):
                row["fields"] = numeric_fields(sample, index)
                row[SPLIT] = split_field(sample.metadata)
            for row, original in zip(rows, sample.originals, strict=False):
                row[ORIGINAL] = original
        return rows

    def picture_row(self, image_pass: str) -> Row:
        return identity_of(self.image) | (self.descriptions[image_pass] or {})


def identity_of(image: Decoded) -> Row:
    return {"position": image.sample.position, "key": image.sample.key, "checksum": image.checksum}


def rows_of(image: Decoded, texts: Sequence[Text], shared: Row | None = None) -> list[Row]:
    """One row for each text, or else one that says why there is none."""
    picture = identity_of(image) | {"width": image.width, "height": image.height}
    if image.sample.problem:
        return [picture | {"problem": image.sample.problem}]
    rows = [
        {"source": t.source, "text": t.text, "problem": t.problem, SENTENCES: t.sentences}
        | t.numbers
        for t in texts
    ]
    return [picture | (shared or {}) | row for row in rows or [{"problem": NO_TEXT}]]


class Stored(NamedTuple):
    """What a table of captions or of scores has for one image."""

    texts: list[Text]
    context: str | None
    lacks: str | None


class Memory:
    """What a shard's earlier tables have for its images, so that no model's work is repeated."""

    def __init__(
        self,
        shard: Shard,
        captions: Iterable[pa.Table],
        scores: Iterable[pa.Table],
        pictures: dict[str, Iterable[pa.Table]],
    ) -> None:
        # A tar's keys may repeat. A folder's don't, but its positions shift when a picture goes.
        self._known_by = "key" if shard.layout == "files" else "position"
        self._captions, self._scores = self._by_sample(captions), self._by_sample(scores)
        self._pictures = {name: by_checksum(tables) for name, tables in pictures.items()}

    def recall(self, image: Decoded) -> Item:
        item = Item(image, dict.fromkeys(self._pictures))
        if image.sample.problem:
            return item
        for name, described in self._pictures.items():
            if image.checksum in described:
                table, row = described[image.checksum]
                item.descriptions[name] = {k: value_of(table[k][row]) for k in table.column_names}
        identity = identity_of(image)[self._known_by], image.checksum
        captions, scores = self._captions.pop(identity, None), self._scores.pop(identity, None)
        item.is_new, item.is_recalled = not captions, bool(captions or scores)
        if captions and not captions.lacks:
            item.captions, item.context = captions.texts, captions.context
        if scores and scores.lacks != SCORES:
            item.scored = [text for text in scores.texts if not text.problem]
        return item

    def _by_sample(self, tables: Iterable[pa.Table]) -> dict[object, Stored]:
        stored: dict[object, Stored] = {}
        for table in tables:
            numbers = [MARGIN, *added_numbers(table)]
            usable = (r for r in iterate_rows(table) if r["source"] or r["problem"] == NO_TEXT)
            for identity, sample in groupby(usable, lambda r: (r[self._known_by], r["checksum"])):
                rows = list(sample)
                texts = [as_text(row, numbers) for row in rows if row["source"]]
                stored[identity] = Stored(texts, rows[0].get("context"), rows[0].get(LACKS))
        return stored


def as_text(row: Row, numbers: Sequence[str]) -> Text:
    known = {name: row[name] for name in numbers if row[name] is not None}
    sentences = row.get(SENTENCES) and [Sentence(**one) for one in row[SENTENCES]]
    return Text(row["source"], row["text"], known, row["problem"], sentences)


def by_checksum(tables: Iterable[pa.Table]) -> dict[str | None, tuple[pa.Table, int]]:
    """Where each picture's description is, in the tables of an image pass."""
    found = {}
    for table in tables:
        described = table.drop_columns(PICTURES.names)
        is_described = described.column(0).is_valid().to_pylist()
        for row, checksum in enumerate(table["checksum"].to_pylist()):
            if is_described[row]:
                found[checksum] = described, row
    return found


def value_of(cell: pa.Scalar) -> Any:
    """A vector becomes an array, which takes a sixteenth of a list's memory."""
    is_vector = isinstance(cell, pa.ListScalar) and cell.is_valid
    return cell.values.to_numpy(zero_copy_only=False) if is_vector else cell.as_py()
