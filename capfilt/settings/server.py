"""How to reach the servers that caption or judge."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from capfilt.errors import UsageError
from capfilt.settings.group import SettingsGroup, setting

KEY_VARIABLE, JUDGE_KEY_VARIABLE = "OPENAI_API_KEY", "JUDGE_API_KEY"
# capfilt could not read the answers if these were changed.
FIXED_FIELDS = ("model", "messages", "stream")


@dataclass(frozen=True)
class ConnectionSettings(SettingsGroup):
    api_base: str = setting("", "The server's address, such as http://localhost:8000/v1.")
    api_concurrency: int = setting(
        8, "Requests at a time, for each worker.", recorded=False, at_least=1, at_most=1000
    )
    api_timeout: float = setting(300.0, "Seconds to wait for an answer.", recorded=False, above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_address(self.api_base, "--api-base", KEY_VARIABLE)


@dataclass(frozen=True)
class CaptionServerSettings(ConnectionSettings):
    api_field: tuple[str, ...] = setting(
        (), "NAME=JSON adds a field to the captioner's requests, and NAME= removes one. Repeatable."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        request_fields(self.api_field, "--api-field")


@dataclass(frozen=True)
class JudgeServerSettings(ConnectionSettings):
    judge_api_base: str = setting(
        "", f"The judge's server, if it is not --api-base. Its key is {JUDGE_KEY_VARIABLE}."
    )
    judge_api_field: tuple[str, ...] = setting(
        (), "As --api-field, for the judge's requests. Repeatable."
    )
    judge_together: int = setting(
        16,
        "The most sentences of a picture's captions in one request; 1 asks about each alone.",
        at_least=1,
        at_most=100,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_address(self.judge_api_base, "--judge-api-base", JUDGE_KEY_VARIABLE)
        request_fields(self.judge_api_field, "--judge-api-field")


@dataclass(frozen=True)
class ServerSettings(JudgeServerSettings, CaptionServerSettings):
    """Those of a run, which may have both a captioner and a judge on a server."""


def check_address(address: str, flag: str, key_variable: str) -> None:
    """The messages leave the address out, since it may hold a secret."""
    if not address:
        return
    try:
        url = urlsplit(address)
        is_address = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        raise UsageError(f"{flag} must be an address such as http://localhost:8000/v1")
    if "@" in url.netloc or url.query:
        raise UsageError(
            f"{flag} is recorded, so it can't hold a password or a query; "
            f"put the key in {key_variable}"
        )


def request_fields(given: Iterable[str], flag: str) -> dict[str, Any]:
    """Parse each NAME=JSON. A field that is to be removed has the value None."""
    fields = {}
    for field in given:
        name, equals, value = field.partition("=")
        if not (equals and name.isidentifier()):
            raise UsageError(f"{flag} takes NAME=JSON, such as reasoning_effort=low, or NAME=")
        if name in FIXED_FIELDS:
            raise UsageError(f"{flag} can't change the field {name}")
        if name.lower().endswith(("api_key", "apikey")):
            raise UsageError(f"{flag} is recorded, so it can't hold a key")
        try:
            fields[name] = json.loads(value or "null")
        except ValueError as error:
            if value.startswith(("{", "[", '"')):
                raise UsageError(f"the value of {flag} {name} is not JSON ({error})") from None
            fields[name] = value  # A plain word needs no quotes.
    return fields
