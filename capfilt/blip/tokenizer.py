"""Text to BLIP's tokens, and its tokens back to text as a person would write it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import torch
from torch import Tensor
from transformers import BertTokenizer

from capfilt.blip.finding import Checkpoint
from capfilt.errors import UsageError, describe

TextFormat = Literal["blip", "albef"]

MATCH_TOKENS = 35
CAPTION_TOKENS = 40
SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
# Far more than any token limit can use, and it keeps a huge text from costing time.
MAX_CHARACTERS = 2000
BLANKED = re.compile(r'[.!"()*#:;~]')
ALBEF_DROPPED = re.compile(r"""[.!"()*#:;~,'?]""")
ALBEF_BLANKED = re.compile("[-/]")
# WordPiece puts a space around every punctuation mark. In order, these take them out again.
RESPACING = {
    r" ##": "",
    r"(?<=\w) ' (?=(s|t|d|m|re|ve|ll|clock|n)\b)": "'",
    r"(?<=\d) ([.:]) (?=\d)|(?<=\d) (,) (?=\d{3}\b)": r"\1\2",
    r"(?<=\w) ([-/_]) (?=\w)": r"\1",
    r"""(?<!\S)(["']) (.+?) \1(?!\S)""": r"\1\2\1",
    r"(?<=s) '(?!\S)": "'",
    r"(?<=\w) ' (?=\w)": "'",
    r" ([,.;:!?%)\]])": r"\1",
    r"([(\[$]) ": r"\1",
}


def normalize(text: str, text_format: TextFormat = "blip") -> str:
    """Text as the authors' models saw it in training."""
    if text_format == "albef":
        text = ALBEF_BLANKED.sub(" ", ALBEF_DROPPED.sub("", text.lower()))
        text = text.replace("<person>", "person")
    return " ".join(BLANKED.sub(" ", text.lower()).split())[:MAX_CHARACTERS]


def join_pieces(pieces: Sequence[str]) -> str:
    """Word pieces as a sentence. Leading fragments, which finish no word, are left out."""
    text = re.sub(r"^(##\S+ ?)+", "", " ".join(pieces))
    for pattern, replacement in RESPACING.items():
        text = re.sub(pattern, replacement, text)
    return text.lstrip(",.;:!? ")


class Tokenizer:
    def __init__(
        self, bert: BertTokenizer, dec: int | None = None, text_format: TextFormat = "blip"
    ) -> None:
        self.bert, self.text_format = bert, text_format
        self.cls: int = bert.cls_token_id
        self.sep: int = bert.sep_token_id
        self.pad: int = bert.pad_token_id
        self.mask: int = bert.mask_token_id
        # The published tokenizers lack these two, though the embedding table has them.
        self.dec = dec or len(bert)
        self.enc = self.dec + 1
        self._unspoken = {*bert.all_special_ids, self.dec, self.enc}

    @staticmethod
    def load(checkpoint: Checkpoint, text_format: TextFormat = "blip") -> "Tokenizer":
        """`text_format` is for a bare text tower. A whole model has the one it was trained with."""
        if not any((checkpoint.folder / name).exists() for name in ("tokenizer.json", "vocab.txt")):
            raise UsageError(f"{checkpoint.name} has no tokenizer; save its processor beside it")
        try:
            bert = BertTokenizer.from_pretrained(checkpoint.folder)
        except Exception as error:
            raise UsageError(
                f"{checkpoint.name} has a damaged tokenizer ({describe(error)})"
            ) from error
        if checkpoint.kind == "text tower":
            return Tokenizer(bert, None, text_format)
        dec = checkpoint.config.get("text_config", {}).get("bos_token_id", 30522)
        return Tokenizer(bert, dec, checkpoint.extras.get("text_format", "blip"))

    @staticmethod
    def of_commonest_words(
        texts: Iterable[str], size: int, text_format: TextFormat = "blip"
    ) -> "Tokenizer":
        """Make a small vocabulary, in which all other words are [UNK]. BERT's 30,522 pieces would
        dominate a small model's cost."""
        steps = BertTokenizer().backend_tokenizer
        counts = Counter(
            word
            for text in texts
            for word, _ in steps.pre_tokenizer.pre_tokenize_str(
                steps.normalizer.normalize_str(normalize(text, text_format))
            )
        )
        words = [*SPECIAL_TOKENS, *(word for word, _ in counts.most_common(size))]
        bert = BertTokenizer({word: token for token, word in enumerate(words)})
        return Tokenizer(bert, None, text_format)

    def words(self, texts: Sequence[str]) -> list[list[int]]:
        normalized = [normalize(text, self.text_format) for text in texts]
        return self.bert(normalized, add_special_tokens=False, verbose=False)["input_ids"]

    def fragments_in(self, text: str) -> int:
        """Count the word pieces that continue a word. Made-up and rare words have some."""
        return sum(piece.startswith("##") for piece in self.bert.tokenize(normalize(text)))

    def batch(self, texts: Sequence[str], first: int, limit: int) -> tuple[Tensor, Tensor]:
        """Padded tokens and their mask, each [texts, at most `limit`]."""
        end = [] if self.text_format == "albef" else [self.sep]
        rows = [[first, *words[: limit - 1 - len(end)], *end] for words in self.words(texts)]
        lengths = torch.tensor([len(row) for row in rows])
        width = int(lengths.max())
        tokens = torch.tensor([row + [self.pad] * (width - len(row)) for row in rows])
        return tokens, torch.arange(width) < lengths[:, None]

    def captions(self, texts: Sequence[str], prompt: str, limit: int) -> tuple[Tensor, Tensor]:
        """For a decoder: padded tokens, and the mask of those that follow the prompt."""
        tokens, counted = self.batch([f"{prompt} {text}" for text in texts], self.dec, limit)
        counted[:, : 1 + len(self.words([prompt])[0])] = False
        return tokens, counted

    def text(self, tokens: Sequence[int]) -> str:
        spoken = [token for token in tokens if token not in self._unspoken]
        return join_pieces([piece for piece in self.bert.convert_ids_to_tokens(spoken) if piece])
