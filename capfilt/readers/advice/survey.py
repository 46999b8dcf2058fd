"""Looks at the first samples for mistyped fields, and for texts that would go unread."""

import logging
from collections import Counter

from capfilt.errors import UsageError
from capfilt.readers import fields
from capfilt.readers.advice import tar_advice
from capfilt.readers.advice.tar_advice import PLAIN_TEXT
from capfilt.readers.values.image_cells import SEVERAL_IMAGES
from capfilt.records import Sample, Shard
from capfilt.settings.group import AUTO
from capfilt.settings.reading import ReadSettings

LEAST_SAMPLES = 100
SHARE_WITH_LINES = 0.1

log = logging.getLogger("capfilt")


class Survey:
    def __init__(self, settings: ReadSettings) -> None:
        self.settings = settings
        self.names: dict[str, None] = {}
        self.with_sentences: set[str] = set()
        self.problems: Counter[str | None] = Counter()
        self.unseen = list(settings.named_text_fields)
        self.pictures = self.with_text = 0
        self.bare: list[str] = []
        """The keys of the pictures with no text."""
        self.with_lines: list[str] = []

    def add(self, sample: Sample) -> None:
        self.names |= dict.fromkeys(sample.fields)
        self.problems[sample.problem] += 1
        self.unseen = [name for name in self.unseen if not fields.has_field(sample, name)]
        if sample.image is None:
            return
        self.pictures += 1
        self.with_sentences |= {
            name
            for name, value in sample.metadata.items()
            if isinstance(value, str) and " " in value
        }
        if not (sample.texts or sample.problem):
            self.bare.append(sample.key)
            return
        self.with_text += 1
        if fields.match(sample.fields, PLAIN_TEXT) and fields.looks_like_caption_lines(sample):
            self.with_lines.append(sample.key)

    @property
    def lacks_texts(self) -> bool:
        return self.settings.text_field == AUTO and not self.with_text

    @property
    def is_conclusive(self) -> bool:
        has_all = self.pictures > 0 and not self.unseen and not self.lacks_texts
        return has_all and self.problems.total() >= LEAST_SAMPLES

    def report(self, shards: list[Shard]) -> None:
        settings, found = self.settings, f"the fields found are {fields.listed(self.names)}"
        if self.problems.keys() == {SEVERAL_IMAGES}:
            raise UsageError(f"{SEVERAL_IMAGES}, and a sample has one; give each image a row")
        if settings.image_field != AUTO and not self.pictures:
            raise UsageError(f"no sample has --image-field {settings.image_field}; {found}")
        if tars := [shard for shard in shards if shard.layout == "webdataset"]:
            tar_advice.warn(tars[0], set(self.bare), settings)
        if self.unseen:
            raise UsageError(f"no sample has --text-field {self.unseen[0]}; {found}")
        if self.pictures and self.lacks_texts:
            names = [name.removeprefix("json.") for name in self.names]
            fields.check_text_column("the input", names, self.with_sentences, settings)
            log.warning(
                "no texts in the first samples (%s); if there are some, set --text-field", found
            )
        if len(self.with_lines) > SHARE_WITH_LINES * self.with_text:
            log.warning(
                "the text of %s has several lines, which are read as one text; if each line is a "
                "caption, pass --split-lines",
                self.with_lines[0],
            )
