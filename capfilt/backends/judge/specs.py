"""The specs of the judges: a chat model of transformers, or one behind a server."""

from dataclasses import dataclass

from capfilt.backends.base import Identity, ScoreBackend, ScorerSpec
from capfilt.backends.chat_api.endpoint import Endpoint
from capfilt.backends.judge.calibration import Calibration
from capfilt.backends.judge.question import JUDGE_TOKEN_COUNTS, PLAIN_QUESTION, QUESTION, QUESTIONS
from capfilt.backends.transformers.specs import ImageToTextSpec

SMOLVLM_500M = "d05b567eeaf534e83d375551f068ed57b5f52d37c657197f644af5ef9db091a2"
# By the weights' SHA-256; docs/long-captions.md says how they were chosen. Any other judge is taken
# at its word.
CALIBRATIONS = {SMOLVLM_500M: Calibration(web=-3, caption=1, sentence=0, slope=0.6)}
AT_ITS_WORD = Calibration()


class JudgeSpec(ScorerSpec):
    """A filter that is asked whether each text is true of the picture."""


@dataclass(frozen=True)
class LocalJudgeSpec(ImageToTextSpec, JudgeSpec):
    def __post_init__(self) -> None:
        if not (self.generates and self.has_chat_template):
            raise self.refuse("a filter or a judge; a judge is a model with a chat template")

    @property
    def is_calibrated(self) -> bool:
        return self.files.digest in CALIBRATIONS

    @property
    def calibration(self) -> Calibration:
        return CALIBRATIONS.get(self.files.digest, AT_ITS_WORD)

    def identify(self) -> Identity:
        asked = {"question": PLAIN_QUESTION, "calibration": self.calibration}
        return self.identity("filter", asked, self.settings.running.image_size)

    def load(self, device: str | None = None) -> ScoreBackend:
        from capfilt.backends.judge.local import LocalJudge

        runtime = self.model_runtime(device)
        return LocalJudge(self.saved, self.load_processor(), self.calibration, runtime)


@dataclass(frozen=True)
class ServerJudgeSpec(JudgeSpec):
    def __post_init__(self) -> None:
        self.endpoint.check()

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.name, self.settings, is_judge=True)

    @property
    def is_calibrated(self) -> bool:
        return False

    @property
    def columns(self) -> list[str]:
        return list(JUDGE_TOKEN_COUNTS)

    def identify(self) -> Identity:
        together = self.settings.server.judge_together
        asked = {"question": QUESTION, "questions": QUESTIONS, "together": together}
        return self.endpoint.identity("filter", asked)

    def load(self, device: str | None = None) -> ScoreBackend:
        from capfilt.backends.judge.served import ServerJudge

        return ServerJudge(self.endpoint, self.runtime(device))
