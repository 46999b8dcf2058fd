"""`--captioner openai:MODEL`: any server with OpenAI's chat completions, such as vLLM or Ollama."""

import logging
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from capfilt.backends.answers import ONLY_THOUGHT, REFUSED, from_assistant
from capfilt.backends.base import Batch, CaptionBackend, Identity
from capfilt.backends.chat_api.client import LIMIT, Client, Rejection
from capfilt.backends.chat_api.endpoint import PREFIX as PREFIX
from capfilt.backends.chat_api.endpoint import Endpoint, disarmed
from capfilt.backends.chat_api.in_flight import InFlight, journal_key
from capfilt.backends.chat_api.replies import Answer
from capfilt.backends.instructed import InstructedSpec
from capfilt.errors import UsageError
from capfilt.io.prefetch import Decoded
from capfilt.records import SYNTHETIC, TOKEN_COUNTS, Sample, Text, fingerprint

REJECTED = "the server rejected the sample"
# The statuses by which a server's moderation refuses an input.
FLAGGED = (403, 451)
# If so many draws repeat another, and none has differed, chance is not the cause.
ENOUGH_REPEATS = 3
ALL_THE_SAME = (
    "a picture's captions are all the same, so the server of %s seems to decode greedily whatever "
    "the temperature. For vLLM, give --top-k 50; for transformers serve, give "
    r"""--api-field 'generation_config="{\"do_sample\": true}"'"""
)
NO_ANSWER_AFTER_THINKING = (
    "%s spent all of --max-new-tokens on thinking; raise that to some thousands, or stop its "
    "thinking, as with --api-field reasoning_effort=none"
)

log = logging.getLogger("capfilt")


@dataclass(frozen=True)
class ServerSpec(InstructedSpec):
    def __post_init__(self) -> None:
        self.endpoint.check()
        if self.decoding.decoding == "beam":
            raise UsageError("a server has no beam search; give --decoding greedy or nucleus")

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.name, self.settings)

    @property
    def columns(self) -> list[str]:
        return list(TOKEN_COUNTS)

    def identify(self) -> Identity:
        return self.endpoint.identity("captioner", self.used_settings)

    def load(self, device: str | None = None) -> CaptionBackend:
        return ServerCaptioner(self, device)


class ServerCaptioner(CaptionBackend):
    def __init__(self, spec: ServerSpec, device: str | None) -> None:
        self.name, self.settings, self.runtime = spec.name, spec.decoding, spec.runtime(device)
        self.prompt, self.view = spec.prompt, spec.endpoint.view
        self.views, self.client = [self.view], Client(spec.endpoint, self.prompt.template)
        self.requests = InFlight[list[Text]](spec.settings.server.api_concurrency)
        self.lookahead = 2 * self.requests.concurrency
        self._has_thought = self._has_varied = False
        self._repeats = 0

    def context(self, sample: Sample) -> str | None:
        return self.prompt.context(sample)

    def announce(self, batch: Batch) -> None:
        for image, seed in zip(batch.images, batch.seeds, strict=True):
            request = partial(self.captions_of, batch, image, seed)
            self.requests.start(journal_key(batch, image), request)

    def caption(self, batch: Batch) -> list[list[Text]]:
        self.announce(batch)
        written = self.requests.results([journal_key(batch, image) for image in batch.images])
        for captions in written:
            self.warn_of_waste(captions)
        return written

    def abandon(self) -> None:
        self.requests.abandon()

    def captions_of(self, batch: Batch, image: Decoded, seed: object) -> list[Text]:
        """Recall the captions that the journal has, and ask for all the rest at once. A server that
        ignores `n` gives one at a time. Rejections cost nothing, and are not journalled."""
        prompt, journal = self.prompt.filled(image.sample, disarmed), batch.journal
        keys = [journal_key(batch, image, prompt, n) for n in range(self.settings.num_captions)]
        captions = [Text(**kept) if journal and (kept := journal.recall(k)) else None for k in keys]
        while lacking := [number for number, caption in enumerate(captions) if not caption]:
            fields = self.fields(len(lacking), (seed, lacking[0]))
            try:
                reply = self.client.ask(image.views[self.view], prompt, fields)
            except Rejection as rejection:
                return [caption or as_rejected(rejection) for caption in captions]
            for number, answer in zip(lacking, reply.answers, strict=False):
                usage = reply.usage if number == lacking[0] else dict.fromkeys(reply.usage, 0.0)
                captions[number] = caption = as_caption(answer, usage)
                if journal:
                    journal.keep(keys[number], asdict(caption))
        return list(filter(None, captions))

    def fields(self, count: int, draw: tuple[object, int]) -> dict[str, Any]:
        """Those that are None are not sent. Only some servers know the penalty and `top_k`."""
        settings = self.settings
        fields: dict[str, Any] = {
            LIMIT: settings.max_new_tokens,
            "temperature": 0,
            "repetition_penalty": settings.repetition_penalty,
        }
        if settings.decoding != "nucleus":
            return fields
        return fields | {
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            # vLLM, SGLang and llama.cpp all read -1 as no limit, and not all of them 0.
            "top_k": -1 if settings.top_k == 0 else settings.top_k,
            "seed": int(fingerprint(settings.seed, *draw), 16) % 2**31,
            "n": count if count > 1 else None,
        }

    def warn_of_waste(self, captions: list[Text]) -> None:
        """Say once if the requests are paid for in vain."""
        if not self._has_thought and any(c.problem == ONLY_THOUGHT for c in captions):
            self._has_thought = True
            log.warning(NO_ANSWER_AFTER_THINKING, self.name)
        draws = [caption.text for caption in captions if not caption.problem]
        self._has_varied |= len(set(draws)) > 1
        if not self._has_varied and self._repeats < ENOUGH_REPEATS:
            self._repeats += len(draws[1:])
            if self._repeats >= ENOUGH_REPEATS:
                log.warning(ALL_THE_SAME, self.name)


def as_caption(answer: Answer, usage: dict[str, float]) -> Text:
    if answer.is_refusal:
        return Text(SYNTHETIC, answer.text, usage, REFUSED)
    if answer.hit_limit and not answer.text.strip():  # The server has kept the thinking apart.
        return Text(SYNTHETIC, "", usage, ONLY_THOUGHT)
    return from_assistant(answer.text, usage, answer.hit_limit)


def as_rejected(rejection: Rejection) -> Text:
    reason = REFUSED if rejection.status in FLAGGED else f"{REJECTED} (status {rejection.status})"
    return Text(SYNTHETIC, rejection.message, problem=reason)
