"""The ways of training that no setting changes. A training keeps those that it began with, so that
it ends with the same weights in any later release."""

from dataclasses import dataclass

from capfilt.blip.tokenizer import TextFormat


@dataclass(frozen=True)
class Method:
    compares_with_start: bool = True
    """Whether a fine-tune holds out enough images to be measured against its starting model."""
    epoch_omits_held_out: bool = True
    shares_negatives: bool = True
    """Whether a whole filter's fine-tune takes negatives from the other processes' batches."""
    saves_decoding: bool = True
    """Whether a captioner is saved with its prompt and lengths."""
    albef_texts: TextFormat = "albef"


def method_of(format_version: int) -> Method:
    """That of a training whose first checkpoint had this version."""
    return Method(False, False, False, False, "blip") if format_version == 1 else Method()
