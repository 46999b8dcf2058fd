"""Chooses the text among a batch's fields, and finds the fields that could be it too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from capfilt.readers import contents, fields
from capfilt.readers.account.drawing import Batch, Drawn
from capfilt.readers.account.offers import Offer
from capfilt.readers.contents import Field
from capfilt.readers.values.chats import CHAT_FIELDS
from capfilt.readers.values.embedded import EMBEDDED, captions_in
from capfilt.records import Sample
from capfilt.settings.group import AUTO
from capfilt.settings.reading import ReadSettings

# Fields with unusual names are only offered if they have words for more of the pictures than this.
NOTABLE_SHARE = 0.1


@dataclass
class Choice:
    batch: Batch
    settings: ReadSettings
    spoken_for: Sequence[str] = ()
    """Fields that another setting uses, such as `--caption-field`."""

    def __post_init__(self) -> None:
        """Pass over each usual field that holds no descriptions, until the one taken does."""
        self.pictures = [drawn for drawn in self.batch.drawn if has_picture(drawn)]
        records = [drawn.record for drawn in self.pictures]
        found = contents.fields_of(records, self.settings)
        inside = [captions_in(record.files.get(record.image or "", b"")) for record in records]
        found += contents.tally(map(embedded_values, inside))
        self.fields = {fields.folded(field.name): field for field in found}
        self.passed_over: tuple[str, ...] = ()
        self.samples = self.read()
        while self.settings.text_field == AUTO and (
            unfit := list(filter(self.is_unfit, self.taken))
        ):
            self.passed_over = tuple(sorted({*self.passed_over, *unfit}))
            self.samples = self.read()

    def read(self) -> list[Sample]:
        """Without their metadata, which may take much memory once it is parsed."""
        records = (drawn.record for drawn in self.pictures)
        samples = (fields.to_sample(r, 0, self.settings, self.passed_over) for r in records)
        return [replace(sample, metadata={}) for sample in samples]

    @property
    def taken(self) -> list[str]:
        """The fields that the texts are taken from, in lower case."""
        names = (name for sample in self.samples for name in sample.text_fields)
        return list(dict.fromkeys(map(fields.folded, names)))

    def is_unfit(self, name: str) -> bool:
        if not (field := self.fields.get(name)) or name in self.passed_over:
            return False
        if field.holds == contents.NOTHING:  # It does harm only if it hides another.
            return any(is_usual(other) and other.could_be_text for other in self.unused)
        if field.share_of(contents.INSTRUCTIONS) > 0.5:  # Varied ones may be titles, or prompts.
            return field.is_repetitive
        # Web texts are often file names, so a few descriptions are enough. A number may be what a
        # picture shows. A text that can't be decoded costs its sample, with a reason.
        passable = (*contents.TEXTS, contents.INSTRUCTIONS, contents.NUMBER, contents.BYTES)
        return field.share_of(*passable) <= NOTABLE_SHARE

    @property
    def unused(self) -> list[Field]:
        """What lies within a field that is in use is in use too."""
        taken = self.taken
        giving = (name for name in taken if name in self.fields and self.fields[name].texts)
        used = tuple(f"{short_name(name)}." for name in (*giving, *self.spoken_for))
        others = (field for name, field in self.fields.items() if name not in taken)
        spoken_for = {*map(short_name, self.spoken_for)}
        return [
            field
            for field in others
            if not ((name := short_name(field.name)).startswith(used) or name in spoken_for)
        ]

    @cached_property
    def bare(self) -> set[int]:
        """The numbers of the pictures that have no text."""
        return {n for n, sample in enumerate(self.samples) if not (sample.texts or sample.problem)}

    def share_of(self, numbers: set[int], among: list[Drawn] | None = None) -> float:
        total = sum(drawn.weight for drawn in among or self.pictures)
        return sum(self.pictures[number].weight for number in numbers) / (total or 1)

    def for_bare_pictures(self) -> list[Offer]:
        """The unused fields that have words for pictures without a text."""
        opened = [d for d in self.pictures if d.record.files.get(d.record.image or "")]
        offers = []
        for field in filter(lambda field: field.could_be_text, self.unused):
            helped = self.bare & field.texts.keys()
            if field.name == EMBEDDED:  # Programs sign their work there, in a word or two.
                helped = {n for n in helped if contents.count_words(field.texts[n]) > 2}
            share = self.share_of(helped, opened if field.name == EMBEDDED else None)
            is_same_caption = field.name.startswith(f"{EMBEDDED}.")
            if share > (0 if is_usual(field) else NOTABLE_SHARE) and not is_same_caption:
                offers.append(self.offer(field, helped))
        return offers

    def rivals(self) -> list[Offer]:
        """The unused fields that are as likely to be the text as one that is taken."""
        return [
            self.offer(other, shared, instead_of=(field.name,))
            for field in filter(None, map(self.fields.get, self.taken))
            for other in self.unused
            if (shared := field.values.keys() & other.texts.keys()) and is_rival(other, field)
        ]

    def offer(self, field: Field, helped: set[int], instead_of: tuple[str, ...] = ()) -> Offer:
        pictures = {(self.pictures[n].shard.url, self.pictures[n].record.key) for n in helped}
        return Offer(field.texts[min(helped)], pictures, (field.name,), instead_of=instead_of)


def has_picture(drawn: Drawn) -> bool:
    return drawn.record.image in (*drawn.record.files, *drawn.record.columns)


def embedded_values(captions: dict[str, str]) -> list[tuple[str, str]]:
    first = [(EMBEDDED, text) for text in captions.values()][:1]
    return first + [(f"{EMBEDDED}.{place}", text) for place, text in captions.items()]


def short_name(name: str) -> str:
    return fields.folded(name).removeprefix("json.")


def is_usual(field: Field) -> bool:
    return bool(fields.match([short_name(field.name)], (*fields.TEXT_FIELDS, *CHAT_FIELDS)))


def is_rival(other: Field, taken: Field) -> bool:
    """A field with a usual name and varied descriptions has no rival."""
    if not other.could_be_text or other.is_repetitive or other.name.startswith(EMBEDDED):
        return False
    name = short_name(taken.name)
    is_fallback = name in fields.FALLBACK_COLUMNS and name not in CHAT_FIELDS
    # One caption for all pictures is usual in a training set for one subject.
    if taken.is_repetitive and name in fields.PLAIN_TEXT:
        return other.is_named_for_text
    if is_fallback or taken.is_repetitive or taken.holds not in contents.TEXTS:
        return True
    if taken.holds == contents.WORD:
        return other.holds != contents.WORD and other.is_named_for_text
    return name in ("prompt", "text") and other.is_named_for_answers
