"""`--caption-field`: captions that the input has already."""

from collections.abc import Iterable

from capfilt.backends.answers import as_caption
from capfilt.backends.base import Batch, CaptionBackend, CaptionerSpec, Identity
from capfilt.errors import UnusableSample, UsageError
from capfilt.readers.fields import texts_in
from capfilt.records import SYNTHETIC, Sample, Text, fingerprint
from capfilt.settings.reading import NO_FIELD


class FieldSpec(CaptionerSpec):
    @property
    def field(self) -> str:
        return self.settings.captioning.caption_field

    def captions(self, sample: Sample) -> list[Text]:
        try:
            texts = texts_in(sample, self.field, self.settings.reading)
        except UnusableSample as unusable:
            reason = unusable.reason.replace("--text-field", "--caption-field")
            return [Text(SYNTHETIC, "", problem=reason)]
        return [as_caption(text, {}) for text in texts or [""]]

    def check_input(self, first: Iterable[Sample]) -> None:
        names, is_web_text = dict[str, None](), False
        for sample in first:
            found = tuple(caption.text for caption in self.captions(sample) if caption.text)
            if found not in ((), sample.texts):
                return
            names |= dict.fromkeys(sample.fields)
            # A file that was read as the web text is no longer among the sample's extras.
            is_taken = (
                self.field in sample.fields and self.field not in sample.metadata | sample.extras
            )
            is_web_text |= bool(found or (is_taken and sample.texts and "." not in self.field))
        if is_web_text:
            raise UsageError(
                f"--caption-field {self.field} has nothing but the web text; "
                f"set --text-field to another field, or to {NO_FIELD}"
            )
        if names:
            raise UsageError(
                f"no sample has a text in --caption-field {self.field}; "
                f"the fields found are {', '.join(names)}"
            )

    def identify(self) -> Identity:
        return Identity([], {"caption_field": self.field}, {})

    def load(self, device: str | None = None) -> CaptionBackend:
        return FieldCaptioner(self, device)


class FieldCaptioner(CaptionBackend):
    def __init__(self, spec: FieldSpec, device: str | None) -> None:
        self.spec, self.runtime = spec, spec.runtime(device)

    def caption(self, batch: Batch) -> list[list[Text]]:
        return [self.spec.captions(image.sample) for image in batch.images]

    def context(self, sample: Sample) -> str:
        return fingerprint(
            [(caption.text, caption.problem) for caption in self.spec.captions(sample)]
        )
