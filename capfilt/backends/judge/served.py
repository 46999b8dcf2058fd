"""A chat model behind a server as judge."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from capfilt.backends.answers import answer_start
from capfilt.backends.base import MARGIN, Batch, ScoreBackend, Scores
from capfilt.backends.chat_api.client import LIMIT, Client, Rejection
from capfilt.backends.chat_api.endpoint import Endpoint, disarmed
from capfilt.backends.chat_api.in_flight import InFlight, journal_key
from capfilt.backends.chat_api.replies import Answer
from capfilt.backends.judge import quiz
from capfilt.backends.judge.question import JUDGE_TOKEN_COUNTS, question, questions
from capfilt.backends.judge.verdicts import margins_in
from capfilt.backends.runtime import Runtime
from capfilt.errors import UsageError
from capfilt.io.prefetch import batched
from capfilt.records import SYNTHETIC, Text

# The limit leaves room for a model that thinks first. Five alternatives are all that some give.
FIELDS = {LIMIT: 2048, "temperature": 0, "logprobs": True, "top_logprobs": 5}
TRIAL = question("The picture is grey.")
# The margin of a text that the judge would not judge. It is under that of any verdict.
UNJUDGED = -30.0
BATCH_PER_CONNECTION = 4

log = logging.getLogger("capfilt")


class Request(NamedTuple):
    row: int
    """The picture's place in the batch."""
    texts: tuple[str, ...]


@dataclass(frozen=True)
class Outcome:
    """What a request gave, as the journal keeps it."""

    margins: list[float] | None
    usage: list[float]
    instead: str = ""
    """What the server said, if it gave no margins."""


class ServerJudge(ScoreBackend):
    def __init__(self, endpoint: Endpoint, runtime: Runtime) -> None:
        server = endpoint.settings.server
        self.endpoint, self.together = endpoint, server.judge_together
        self.views, self.client = [endpoint.view], Client(endpoint, TRIAL)
        self.requests = InFlight[Outcome](server.api_concurrency)
        size = runtime.settings.batch_size or BATCH_PER_CONNECTION * server.api_concurrency
        self.runtime = replace(runtime, batch_size=size)
        self._can_judge = self._has_warned = False

    def score(self, batch: Batch, texts: Sequence[Sequence[Text]]) -> list[list[Scores]]:
        """Each picture's first request ends before its others start, so that they find the picture
        in the server's cache."""
        grouped = [[Request(row, some) for some in self.groups(t)] for row, t in enumerate(texts)]
        now = [request for requests in grouped for request in requests[:1]]
        later = [request for requests in grouped for request in requests[1:]]
        margins: dict[tuple[int, str], float] = {}
        spent = [dict.fromkeys(JUDGE_TOKEN_COUNTS, 0.0) for _ in texts]
        while now:
            for request in now:
                self.requests.start(request, partial(self.outcome_of, batch, request))
            for (row, asked), outcome in zip(now, self.requests.results(now), strict=True):
                for name, count in zip(JUDGE_TOKEN_COUNTS, outcome.usage, strict=False):
                    spent[row][name] += count
                if outcome.margins:
                    margins.update(zip([(row, t) for t in asked], outcome.margins, strict=True))
                elif len(asked) > 1:
                    later += [Request(row, (text,)) for text in asked]
                else:
                    self.warn_once(outcome)
                    margins[row, asked[0]] = UNJUDGED
            now, later = later, []
        # A picture's first text bears the cost of all.
        nothing = dict.fromkeys(JUDGE_TOKEN_COUNTS, 0.0)
        return [
            [
                {MARGIN: margins[row, text.text]} | (nothing if place else spent[row])
                for place, text in enumerate(of_picture)
            ]
            for row, of_picture in enumerate(texts)
        ]

    def groups(self, texts: Sequence[Text]) -> list[tuple[str, ...]]:
        """A web text is a stranger's, so it is asked about alone and can't sway another verdict."""
        alone = dict.fromkeys(text.text for text in texts if text.source != SYNTHETIC)
        written = dict.fromkeys(text.text for text in texts if text.text not in alone)
        size = self.together if min(len(written), self.together) > 1 and self.passes_quiz else 1
        return [*((text,) for text in alone), *map(tuple, batched(written, size))]

    @cached_property
    def passes_quiz(self) -> bool:
        picture, prompt = self.endpoint.view(quiz.picture()), questions(list(quiz.TRUTHS))
        margins = None
        with suppress(Rejection):
            answer = self.client.ask(picture, prompt, FIELDS).answers[0]
            margins = margins_in(answer, len(quiz.TRUTHS))
        if margins and [margin > 0 for margin in margins] == list(quiz.TRUTHS.values()):
            return True
        log.warning(
            "%s got a list of easy statements wrong, so it is asked about each sentence alone",
            self.endpoint.name,
        )
        return False

    def outcome_of(self, batch: Batch, request: Request) -> Outcome:
        image, journal, count = batch.images[request.row], batch.journal, len(request.texts)
        texts = [disarmed(text) for text in request.texts]
        prompt = questions(texts) if count > 1 else question(texts[0])
        key = journal_key(batch, image, self.endpoint.name, self.endpoint.fields, prompt)
        if journal and (kept := journal.recall(key)):
            return Outcome(**kept)
        try:
            reply = self.client.ask(image.views[self.endpoint.view], prompt, FIELDS)
        except Rejection as rejection:
            return Outcome(None, [], rejection.message)
        answer, usage = reply.answers[0], list(reply.usage.values())
        if margins := margins_in(answer, count):
            self._can_judge, outcome = True, Outcome(margins, usage)
        else:
            self.require_a_judge()
            outcome = Outcome(None, usage, self.instead_of_verdicts(answer))
        if journal:
            journal.keep(key, asdict(outcome))
        return outcome

    def require_a_judge(self) -> None:
        """A model that gives no verdict on a grey picture either would have every text dropped."""
        if self._can_judge:
            return
        answer = self.client.ask(*self.client.trial, FIELDS).answers[0]
        if not margins_in(answer, 1):
            raise UsageError(
                f"{self.endpoint.name} can't judge: asked for Yes or No, "
                f"{self.instead_of_verdicts(answer)}"
            )
        self._can_judge = True

    def instead_of_verdicts(self, answer: Answer) -> str:
        said = answer.text[answer_start(answer.text, answer.hit_limit) :].strip()
        if answer.hit_limit and not said:
            return (
                "it spent its tokens on thinking; raise them or stop that with --judge-api-field, "
                f"such as {LIMIT}=8000 or reasoning_effort=none"
            )
        return "it refused" if answer.is_refusal else f"it said {self.client.brief(said)!r}"

    def warn_once(self, outcome: Outcome) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s gave no verdict on a text (%s); every such text gets a score of 0",
                self.endpoint.name,
                outcome.instead,
            )
