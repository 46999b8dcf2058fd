"""`--captioner openai:MODEL`: any server with OpenAI's chat completions, such as vLLM or Ollama."""

import base64
import io
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import Any

from PIL import Image

from capfilt.backends.answers import REFUSED, from_assistant
from capfilt.backends.base import Batch, CaptionBackend, Identity
from capfilt.backends.instructed import INSTRUCTION, InstructedSpec
from capfilt.errors import ShardError, UsageError, describe
from capfilt.io import images
from capfilt.io.journal import Journal
from capfilt.readers.fields import printable
from capfilt.records import SYNTHETIC, TOKEN_COUNTS, Sample, Text, fingerprint
from capfilt.settings.server import check_address

PREFIX = "openai:"
KEY_VARIABLE = "OPENAI_API_KEY"
REJECTED = "the server rejected the sample"
LONGEST_SIDE = 1024
# The client waits between them: as long as Retry-After says, or else longer each time.
RETRIES = 5
TRIES_FOR_A_READABLE_REPLY = 3
# Statuses that may be about one sample, and those that are about the key, the model or the address.
BAD_REQUEST = (400, 413, 422)
BAD_SETUP = (401, 402, 403, 404, 405)


@dataclass(frozen=True)
class DataUrl:
    """The server's view of an image."""

    longest: int

    def __call__(self, image: Image.Image) -> str:
        image = images.within(image, self.longest)
        image.info.clear()  # The file's comments are not the server's business.
        image.save(encoded := io.BytesIO(), "JPEG", quality=90)
        return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


@dataclass(frozen=True)
class ServerSpec(InstructedSpec):
    def __post_init__(self) -> None:
        if not find_spec("openai"):
            raise UsageError(
                f"{self.name} needs the openai client; install capfilt's extra `openai`"
            )
        if not self.model:
            raise UsageError(f"name the server's model, as in --captioner {PREFIX}MODEL")
        if not self.address:
            raise UsageError(f"{self.name} needs --api-base, such as http://localhost:8000/v1")
        check_address(self.address, "--api-base", KEY_VARIABLE)
        if self.decoding.decoding == "beam":
            raise UsageError("a server has no beam search; give --decoding greedy or nucleus")

    @property
    def model(self) -> str:
        return self.name.removeprefix(PREFIX)

    @property
    def address(self) -> str:
        return self.settings.server.api_base or os.environ.get("OPENAI_BASE_URL", "")

    @property
    def view(self) -> DataUrl:
        return DataUrl(self.settings.running.image_size or LONGEST_SIDE)

    @property
    def columns(self) -> list[str]:
        return list(TOKEN_COUNTS)

    def identify(self) -> Identity:
        """The address is left out: the same model gives the same captions on any server."""
        size = {"image_size": self.view.longest}
        return Identity(
            [self.name], self.used_settings | size, {"captioner": {"name": self.name} | size}
        )

    def load(self, device: str | None = None) -> CaptionBackend:
        return ServerCaptioner(self, device)


class ServerCaptioner(CaptionBackend):
    """Makes one request for each caption, since not every server can return several."""

    def __init__(self, spec: ServerSpec, device: str | None) -> None:
        self.spec, self.settings, self.runtime = spec, spec.decoding, spec.runtime(device)
        self.prompt, self.views, self.client = spec.prompt, [spec.view], Client(spec)
        self.concurrency = spec.settings.server.api_concurrency
        self.lookahead = 2 * self.concurrency
        self._pool: ThreadPool | None = None
        self._requests: dict[str, AsyncResult[Text]] = {}
        self._failure: list[Exception] = []

    def context(self, sample: Sample) -> str | None:
        return self.prompt.context(sample)

    def announce(self, batch: Batch) -> None:
        # A ThreadPoolExecutor's threads would keep a stopped command waiting; these don't.
        self._pool = self._pool or ThreadPool(self.concurrency)
        for key, *request in self.requests(batch):
            if key not in self._requests:
                arguments = (batch.journal, self._failure, key, *request)
                self._requests[key] = self._pool.apply_async(self.answer, arguments)

    def caption(self, batch: Batch) -> list[list[Text]]:
        self.announce(batch)
        keys = [key for key, *_ in self.requests(batch)]
        try:
            answers = [self._requests[key].get() for key in keys]
        except Exception:
            for request in self._requests.values():
                request.wait()  # Requests in flight are paid for, so let them reach the journal.
            self.abandon()
            raise
        for key in set(keys):  # An evaluation may ask for the same image twice.
            del self._requests[key]
        if not self._requests:
            self.abandon()
        each = self.settings.num_captions
        return [answers[start : start + each] for start in range(0, len(answers), each)]

    def abandon(self) -> None:
        self._failure.append(ShardError("abandoned"))
        if self._pool:
            self._pool.close()
        self._pool, self._requests, self._failure = None, {}, []

    def requests(self, batch: Batch) -> Iterator[tuple[str, str, str, int]]:
        """Each request's key in the journal, image, prompt and seed.

        The key holds the sample's position, so that identical pictures each get a request. If they
        shared one, their token counts would depend on the batches and on where a run was stopped.
        """
        for image, image_seed in zip(batch.images, batch.seeds, strict=True):
            prompt = self.prompt.filled(image.sample)
            place = batch.journal and batch.journal.shard_name, image.sample.position
            for number in range(self.settings.num_captions):
                key = fingerprint(place, image.checksum, prompt, number)
                seed = int(fingerprint(self.settings.seed, image_seed, number), 16) % 2**31
                yield key, image.views[self.spec.view], prompt, seed

    def answer(
        self, journal: Journal | None, failure: list[Exception], key: str, *request: Any
    ) -> Text:
        """Recall a caption from the journal, or ask for it. Once one request has failed for good,
        the waiting ones fail too."""
        if failure:
            raise failure[0]
        try:
            if journal and (kept := journal.recall(key)):
                return Text(**kept)
            caption = self.client.ask(*request)
            if journal:
                journal.keep(key, asdict(caption))
        except Exception as error:
            failure.append(error)
            raise
        return caption


class Client:
    """Sends requests to the server, and keeps the API key out of all that it returns or raises."""

    def __init__(self, spec: ServerSpec) -> None:
        import openai

        self.spec, self.settings = spec, spec.decoding
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._api = openai.OpenAI(
            base_url=spec.address,
            api_key=self._key or "none",  # Local servers need none, but the client does.
            timeout=spec.settings.server.api_timeout,
            max_retries=RETRIES,
        )
        self._has_answered = threading.Event()

    def ask(self, image: str, prompt: str, seed: int) -> Text:
        status, reply = self.exchange(image, prompt, seed)
        if status in BAD_REQUEST:
            if not self._has_answered.is_set():
                self.require_working_setup()
            return Text(SYNTHETIC, "", problem=f"{REJECTED} (status {status})")
        return reply

    def require_working_setup(self) -> None:
        """A server that rejects a plain grey picture too would reject every sample."""
        grey = self.spec.view(Image.new("RGB", (64, 64), "grey"))
        status, reply = self.exchange(grey, INSTRUCTION, 0)
        if status in BAD_REQUEST:
            raise UsageError(
                f"the server rejects every request for {self.spec.model}: {reply.text}"
            )

    def exchange(self, image: str, prompt: str, seed: int) -> tuple[int, Text]:
        """Return the HTTP status, with the caption or else the server's error message."""
        import openai

        for _ in range(TRIES_FOR_A_READABLE_REPLY):
            try:
                raw = self._api.chat.completions.with_raw_response
                reply = raw.create(**self.request(image, prompt, seed)).http_response
            except openai.APIError as error:
                cause, status = (
                    self.hide_key(describe(error))[:300],
                    getattr(error, "status_code", 0),
                )
                if status in BAD_REQUEST:
                    return status, Text(SYNTHETIC, cause)
                failure: Exception = ShardError(f"no answer from {self.spec.address} ({cause})")
                if status in BAD_SETUP:
                    failure = UsageError(
                        f"{self.spec.address} refuses the request; check --api-base, the model's "
                        f"name and {KEY_VARIABLE} ({cause})"
                    )
                break
            failure = ShardError(f"{self.spec.address} gave a reply that is no chat completion")
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                caption = self.read(reply.json())
                self._has_answered.set()
                return reply.status_code, caption
        raise failure  # Raised outside the `except`, so it chains no error that holds the key.

    def request(self, image: str, prompt: str, seed: int) -> dict[str, Any]:
        settings = self.settings
        content = [
            {"type": "image_url", "image_url": {"url": image}},
            {"type": "text", "text": prompt},
        ]
        request: dict[str, Any] = {
            "model": self.spec.model,
            "messages": [{"role": "user", "content": content}],
            "max_tokens": settings.max_new_tokens,
            "temperature": 0,
        }
        # Only some servers know these two, so they are sent only if they were given.
        optional = {"repetition_penalty": settings.repetition_penalty}
        if settings.decoding == "nucleus":
            request |= {"temperature": settings.temperature, "top_p": settings.top_p, "seed": seed}
            optional["top_k"] = settings.top_k
        return request | {"extra_body": {name: value for name, value in optional.items() if value}}

    def read(self, reply: Any) -> Text:
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        message, ending = choice["message"], choice.get("finish_reason")
        tokens = {name: float(usage.get(name) or 0) for name in TOKEN_COUNTS}
        content = message.get("refusal") or message.get("content") or ""
        if isinstance(content, list):
            content = "".join(piece.get("text", "") for piece in content)
        text = printable(self.hide_key(content))
        if message.get("refusal") or ending == "content_filter":
            return Text(SYNTHETIC, text, tokens, REFUSED)
        return from_assistant(text, tokens, ending == "length")

    def hide_key(self, text: str) -> str:
        """Servers quote a wrong key back. A short key, like EMPTY, is a placeholder and no
        secret."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text
