"""Ways of captioning for models that take an instruction. docs/long-captions.md measures them."""

from typing import Any, Literal

Preset = Literal["none", "sentence", "detailed", "tags", "alt-text"]

# Each gives the settings that the user has left unset. All decode greedily.
PRESETS: dict[Preset, dict[str, Any]] = {
    "none": {},
    "sentence": {
        "prompt": "Write a one-sentence caption for this image.",
        "outline": "...",
        "max_new_tokens": 64,
    },
    "detailed": {
        "prompt": "Write a caption for this image in several short sentences.",
        "outline": "A ... ... In the background, ... ... The setting is ... "
        "The main colors are ... The lighting is ...",
        "max_new_tokens": 192,
    },
    "tags": {
        "prompt": "Name the objects in this image. Answer with single words, separated by commas.",
        "max_new_tokens": 40,
    },
    "alt-text": {
        "prompt": "Alt text: {text}\nRewrite the alt text as one sentence that also says what the "
        "image shows. Keep all of its names.",
        "outline": "...",
        "max_new_tokens": 96,
    },
}
