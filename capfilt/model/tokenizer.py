"""Text to BLIP's tokens, and its tokens back to text as a person would write it."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import BertTokenizer

from capfilt.errors import UsageError, describe
from capfilt.hub import Checkpoint

MATCH_TOKENS = 35
# Far more than any token limit can use, and it keeps a huge text from costing time.
MAX_CHARACTERS = 2000
BLANKED = re.compile(r'[.!"()*#:;~]')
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


def normalize(text: str) -> str:
    """Text as BLIP saw it in training."""
    return " ".join(BLANKED.sub(" ", text.lower()).split())[:MAX_CHARACTERS]


def join_pieces(pieces: Sequence[str]) -> str:
    """Word pieces as a sentence. Leading fragments, which finish no word, are left out."""
    text = re.sub(r"^(##\S+ ?)+", "", " ".join(pieces))
    for pattern, replacement in RESPACING.items():
        text = re.sub(pattern, replacement, text)
    return text.lstrip(",.;:!? ")


class Tokenizer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        if not any((checkpoint.folder / name).exists() for name in ("tokenizer.json", "vocab.txt")):
            raise UsageError(f"{checkpoint.name} has no tokenizer; save its processor beside it")
        try:
            self._bert = BertTokenizer.from_pretrained(checkpoint.folder)
        except Exception as error:
            raise UsageError(
                f"{checkpoint.name} has a damaged tokenizer ({describe(error)})"
            ) from error
        text_config = checkpoint.config.get("text_config", {})
        self.cls: int = self._bert.cls_token_id
        self.sep: int = self._bert.sep_token_id
        self.pad: int = self._bert.pad_token_id
        # The published tokenizers lack these two, though the embedding table has them.
        self.dec: int = text_config.get("bos_token_id", 30522)
        self.enc = self.dec + 1
        self._unspoken = {*self._bert.all_special_ids, self.dec, self.enc}

    def words(self, texts: Sequence[str]) -> list[list[int]]:
        normalized = [normalize(text) for text in texts]
        return self._bert(normalized, add_special_tokens=False, verbose=False)["input_ids"]

    def batch(self, texts: Sequence[str], first: int, limit: int) -> tuple[Tensor, Tensor]:
        """Padded tokens and their mask, each [texts, at most `limit`]."""
        rows = [[first, *words[: limit - 2], self.sep] for words in self.words(texts)]
        lengths = torch.tensor([len(row) for row in rows])
        width = int(lengths.max())
        tokens = torch.tensor([row + [self.pad] * (width - len(row)) for row in rows])
        return tokens, torch.arange(width) < lengths[:, None]

    def text(self, tokens: Sequence[int]) -> str:
        spoken = [token for token in tokens if token not in self._unspoken]
        return join_pieces([piece for piece in self._bert.convert_ids_to_tokens(spoken) if piece])
