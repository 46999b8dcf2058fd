"""Sends requests to a server, and tells a sample that it refuses from a request that it refuses.

Servers differ in the fields that they take, and give the same status for a wrong field, a flagged
picture and an empty account. Their messages differ too, so capfilt reads none of them. It finds
the cause by asking about a grey picture.
"""

import logging
import os
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from capfilt.backends.chat_api.endpoint import Endpoint
from capfilt.backends.chat_api.replies import UNREADABLE, Reply, read_reply
from capfilt.errors import ShardError, UsageError, describe
from capfilt.readers.fields import printable
from capfilt.redaction import redacted

Fields = Mapping[str, Any]

# The client waits between them: as long as Retry-After says, or else longer each time.
RETRIES = 5
TRIES_FOR_A_READABLE_REPLY = 3
# Statuses that may be about one sample, and those that are about the key, the model or the address.
BAD_REQUEST = (400, 403, 413, 422, 451)
BAD_SETUP = (401, 402, 404, 405)
# Two names for one field. Some servers ignore the newer, and GPT-5 refuses the older.
LIMIT, NEWER_LIMIT = "max_tokens", "max_completion_tokens"
# To lose one of these changes nothing that the user has asked for.
DISPENSABLE = {LIMIT, "n", "seed", "top_logprobs"}
LONGEST_MESSAGE = 300

log = logging.getLogger("capfilt")


class Rejection(Exception):
    """The server would not take a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message


class Client:
    """It keeps the API key out of all that it returns or raises."""

    def __init__(self, endpoint: Endpoint, trial_prompt: str) -> None:
        """`trial_prompt` goes with the grey picture."""
        import openai

        self.endpoint, self.trial = endpoint, (endpoint.view.grey(), trial_prompt)
        self._key = os.environ.get(endpoint.key_variable, "").strip()
        key = self._key or "none"  # Local servers need none, but the client does.
        headers: dict[str, Any] = {}
        if endpoint.is_second_server:
            headers = dict.fromkeys(headers_from_the_environment(), openai.omit)
            headers["Authorization"] = f"Bearer {key}"
        self._api = openai.OpenAI(
            base_url=endpoint.address,
            api_key=key,
            default_headers=headers,
            timeout=endpoint.settings.server.api_timeout,
            max_retries=RETRIES,
        )
        self._refused: Collection[str] = ()
        self._trying = threading.Lock()

    def ask(self, image: str, prompt: str, wanted: Fields) -> Reply:
        """Send those of the `wanted` fields that the server takes, which come most important first.
        Raise `Rejection` only if this sample is the cause."""
        refused = self._refused
        with suppress(Rejection):
            return self.send(image, prompt, self.fields(wanted, refused))
        with self._trying:
            is_mended = self._refused is not refused
            if not is_mended and self.trial_rejection(wanted, refused):
                self._refused = self.find_refused(wanted)
        return self.send(image, prompt, self.fields(wanted, self._refused))

    def find_refused(self, wanted: Fields) -> set[str]:
        """Start from the barest request, and add each field that the server takes with it."""
        endpoint, names = self.endpoint, list(dict.fromkeys([LIMIT, NEWER_LIMIT, *wanted]))
        refused = set(names)
        if rejection := self.trial_rejection(wanted, refused):
            raise UsageError(
                f"{endpoint.address} rejects every request for {endpoint.model}; once that is put "
                f"right, the same command goes on ({rejection.message})"
            )
        for name in names:
            is_moot = self.fields(wanted, refused - {name}) == self.fields(wanted, refused)
            if is_moot or not (rejection := self.trial_rejection(wanted, refused - {name})):
                refused.remove(name)
            elif name not in DISPENSABLE:
                log.warning("%s goes without %s (%s)", endpoint.name, name, rejection.message)
        return refused

    def trial_rejection(self, wanted: Fields, refused: Collection[str]) -> Rejection | None:
        try:
            self.send(*self.trial, self.fields(wanted, refused))
        except Rejection as rejection:
            return rejection
        return None

    def fields(self, wanted: Fields, refused: Collection[str]) -> dict[str, Any]:
        """The user's own fields have the last word."""
        given, fields = self.endpoint.fields, dict(wanted)
        limit = fields.pop(LIMIT)
        if given.get(LIMIT) is None and NEWER_LIMIT not in given:
            fields[NEWER_LIMIT if LIMIT in refused else LIMIT] = limit
        taken = {name: value for name, value in fields.items() if name not in refused}
        return {name: value for name, value in (taken | given).items() if value is not None}

    def send(self, image: str, prompt: str, fields: Fields) -> Reply:
        # The picture comes first, so that a server's prefix cache holds it for the next question.
        content: Any = [
            {"type": "image_url", "image_url": {"url": image}},
            {"type": "text", "text": prompt},
        ]
        for _ in range(TRIES_FOR_A_READABLE_REPLY):
            body = self.post([{"role": "user", "content": content}], fields)
            with suppress(*UNREADABLE):
                return read_reply(body, lambda text: printable(self.hide_key(text)))
        raise ShardError(
            f"{self.endpoint.address} gave a reply that is no chat completion ({self.brief(body)})"
        )

    def post(self, messages: Any, fields: Fields) -> Any:
        """Return the reply's JSON, or its text if it is none."""
        import openai

        endpoint, create = self.endpoint, self._api.chat.completions.with_raw_response.create
        try:
            reply = create(model=endpoint.model, messages=messages, extra_body=fields).http_response
        except openai.APIError as error:
            status, cause = getattr(error, "status_code", 0), describe(error)
        else:
            body = reply.text
            try:
                body = reply.json()
                # OpenRouter may have sent the status 200 before it learns of an error.
                status, cause = int(body["error"]["code"]), body["error"]["message"]
            except UNREADABLE:
                return body
        # These are raised outside the `except`, so that they chain no error that holds the key.
        if status in BAD_REQUEST:
            raise Rejection(status, self.brief(cause))
        if status in BAD_SETUP:
            raise UsageError(
                f"{endpoint.address} refuses the request; check {endpoint.address_flag}, the "
                f"model's name and {endpoint.key_variable} ({self.brief(cause)})"
            )
        raise ShardError(f"no answer from {endpoint.address} ({self.brief(cause)})")

    def brief(self, message: object) -> str:
        line = " ".join(self.hide_key(str(message)).split())
        return printable(redacted(line[:LONGEST_MESSAGE]))

    def hide_key(self, text: str) -> str:
        """Servers quote a wrong key back. A short key, like EMPTY, is a placeholder and no
        secret."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def headers_from_the_environment() -> list[str]:
    """Return the names of those that the openai client would fill in from its variables."""
    custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
    names = [line.partition(":")[0].strip() for line in custom if ":" in line]
    return ["OpenAI-Organization", "OpenAI-Project", *names]
