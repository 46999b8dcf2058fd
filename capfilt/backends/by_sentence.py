"""Has any filter score the sentences of a caption, beside the caption itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from capfilt.backends.base import MARGIN, Batch, ScoreBackend, Scores
from capfilt.records import SYNTHETIC, Sentence, Text
from capfilt.rules.sentences import to_judge

# A server counts tokens for each text. A caption's count includes those of its sentences.
COST = "_tokens"


def scored(
    scorer: ScoreBackend, batch: Batch, texts: Sequence[Sequence[Text]], by_sentence: bool
) -> list[list[Text]]:
    """Return each image's texts with their scores. One call asks for all, so that the filter
    encodes a picture once."""

    def sentences_of(text: Text) -> list[str] | None:
        if not by_sentence or text.source != SYNTHETIC:
            return None
        return to_judge(text.text) if text.sentences is None else []

    def with_sentences(text: Text) -> Iterator[Text]:
        yield text
        for sentence in sentences_of(text) or ():
            yield Text(SYNTHETIC, sentence.strip(), is_sentence=True)

    asked = [[one for text in each for one in with_sentences(text)] for each in texts]
    return [
        [with_scores(text, sentences_of(text), scores) for text in image_texts]
        for image_texts, scores in zip(texts, map(iter, scorer.score(batch, asked)), strict=True)
    ]


def with_scores(text: Text, sentences: list[str] | None, scores: Iterator[Scores]) -> Text:
    """Take the text's scores from `scores`, and then those of its sentences."""
    whole, judged = next(scores), []
    for sentence, found in zip(sentences or (), scores, strict=False):
        judged.append(Sentence(sentence, found[MARGIN]))
        whole = whole | {name: whole[name] + found[name] for name in found if name.endswith(COST)}
    return replace(
        text, numbers=text.numbers | whole, sentences=None if sentences is None else judged
    )
