"""Brings the `run.json` of an earlier release up to date, one format version at a time."""

from collections.abc import Callable
from typing import Any

from capfilt.errors import UsageError

State = dict[str, Any]

FORMAT_VERSION = 4
BLIP_DEFAULTS_OF_2 = {
    "prompt": "a picture of ",
    "decoding": "nucleus",
    "top_k": 50,
    "temperature": 1.0,
    "min_length": 10,
    "max_length": 30,
}


def from_1(state: State) -> State:
    """Version 2 only added settings and table columns, which are filled in as they are read."""
    return state


def from_2(state: State) -> State:
    """Version 2 ran BLIP alone, and recorded its defaults as if the user had chosen them."""
    settings = state["settings"]
    settings |= {
        name: None for name, value in BLIP_DEFAULTS_OF_2.items() if settings[name] == value
    }
    settings["keep_alpha"] = True  # It copied transparent pictures, so its output stays current.
    if scores := state.get("scores"):
        scores |= {"columns": scores["settings"].get("extra_score", []), "scripts": ["Latin"]}
    return state


def from_3(state: State) -> State:
    """Version 3 had no image passes, and so kept blank pictures."""
    state["settings"]["keep_blank"] = True
    return state | {"pictures": {}}


STEPS: dict[int, Callable[[State], State]] = {1: from_1, 2: from_2, 3: from_3}


def migrated(state: State, where: object) -> State:
    if (version := state["format_version"]) > FORMAT_VERSION:
        raise UsageError(f"{where} was made by a newer capfilt; upgrade to open it")
    for earlier in range(version, FORMAT_VERSION):
        state = STEPS[earlier](state)
    return state
