"""Reads a chat completion, in the dialects of the servers that give one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from capfilt.records import TOKEN_COUNTS

# OpenAI says `content_filter`. Gemini adds its cause to that, or gives the cause alone.
FILTERED = re.compile(r"content_filter|refusal|safety|recitation|blocklist|prohibited|spii", re.I)
# What indexing and converting raise on a reply of another shape.
UNREADABLE = ValueError, LookupError, TypeError, AttributeError


class Token(NamedTuple):
    text: str
    candidates: dict[str, float]
    """The log-probabilities of this token and of the likeliest others in its place."""


@dataclass(frozen=True)
class Answer:
    text: str
    is_refusal: bool
    hit_limit: bool
    tokens: list[Token]
    """Empty unless the server gave log-probabilities."""


@dataclass(frozen=True)
class Reply:
    answers: list[Answer]
    usage: dict[str, float]


def read_reply(body: Any, clean: Callable[[str], str]) -> Reply:
    """Raise one of `UNREADABLE` if the body is no chat completion. Texts pass through `clean`."""
    if not (answers := [read_answer(choice, clean) for choice in body["choices"]]):
        raise ValueError("there is no answer")
    usage = body.get("usage") or {}
    return Reply(answers, {name: float(usage.get(name) or 0) for name in TOKEN_COUNTS})


def read_answer(choice: Any, clean: Callable[[str], str]) -> Answer:
    ending = choice.get("finish_reason") or ""
    if ending == "error":
        raise ValueError("the model failed in the middle of its answer")
    is_filtered = bool(FILTERED.search(ending))
    is_cut = is_filtered or ending == "length"
    message = (choice.get("message") or {}) if is_cut else choice["message"]
    content = message.get("refusal") or message.get("content") or ""
    if isinstance(content, list):
        texts = (piece["text"] for piece in content if piece.get("type", "text") == "text")
        content = "".join(texts)
    tokens = [read_token(token) for token in (choice.get("logprobs") or {}).get("content") or ()]
    is_refusal = is_filtered or bool(message.get("refusal"))
    return Answer(clean(content), is_refusal, ending == "length", tokens)


def read_token(token: Any) -> Token:
    candidates = (*(token.get("top_logprobs") or ()), token)
    return Token(token["token"], {each["token"]: float(each["logprob"]) for each in candidates})
