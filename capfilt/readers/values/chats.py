"""Texts in data that was made for training a chat model."""

import re
from collections.abc import Iterator
from typing import Any

# LLaVA's and ShareGPT's, OpenAI's, and the Cauldron's.
CHAT_FIELDS = ("conversations", "conversation", "messages", "texts")
ASSISTANTS = ("assistant", "gpt", "chatgpt", "model", "bot")
IMAGE_TOKEN = "<image>"
JUICER_TOKENS = re.compile(r"<\|__dj__eoc\|>|<__dj__[a-z]+>")
JUICER_SPEAKER = re.compile(r"\[\[(human|gpt)\]\]:")
# What Stable Diffusion's web UI writes below a prompt.
GENERATION_SETTINGS = re.compile(r"(?s)\n(Negative prompt: .*\n)?Steps: \d+, Sampler: .*")


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_turn, value))


def is_turn(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return "assistant" in value or (speaker(value) != "" and bool({"value", "content"} & {*value}))


def is_part(value: Any) -> bool:
    """One of the texts and images that a turn's content may consist of."""
    kind = str(value.get("type")) if isinstance(value, dict) else ""
    return "image" in kind or (kind.endswith("text") and "text" in value)


def speaker(turn: dict[str, Any]) -> str:
    return str(turn.get("from") or turn.get("role") or "").lower()


def answers(chat: list[dict[str, Any]]) -> Iterator[Any]:
    for turn in chat:
        if "assistant" in turn or speaker(turn) in ASSISTANTS:
            yield content(turn)


def content(turn: dict[str, Any]) -> Any:
    return turn.get("assistant") or turn.get("value") or turn.get("content")


def take_images(chat: list[dict[str, Any]]) -> list[Any]:
    """Remove the images, or their paths, from the turns that hold them."""
    contents = (parts for turn in chat if isinstance(parts := content(turn), list))
    return [
        part.pop(name)
        for parts in contents
        for part in filter(is_part, parts)
        for name in ("image", "image_url", "url", "path")
        if part.get(name)
    ]


def without_markup(text: str) -> list[str]:
    """Tokens mark the image's place. Data-Juicer also writes a whole chat as one text."""
    if "Sampler: " in text:
        text = GENERATION_SETTINGS.sub("", text)
    if "__dj__" in text and JUICER_TOKENS.search(text):
        pieces = JUICER_TOKENS.split(text.replace(IMAGE_TOKEN, "<__dj__image>"))
        text = " ".join(filter(None, map(str.strip, pieces)))
        _, *turns = JUICER_SPEAKER.split(text)
        spoken = zip(turns[::2], turns[1::2], strict=True)
        return [words.strip() for who, words in spoken if who == "gpt"] if turns else [text]
    if text.startswith(IMAGE_TOKEN) or text.endswith(IMAGE_TOKEN):
        return [text.removeprefix(IMAGE_TOKEN).removesuffix(IMAGE_TOKEN).strip()]
    return [text]
