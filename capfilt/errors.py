"""Errors whose message alone, with cause and remedy, is what a user should see."""

from collections.abc import Sequence

from capfilt.redaction import redacted


class CapfiltError(Exception):
    """Work that could not be done."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*redacted(arguments))


class UsageError(CapfiltError):
    """A setting, path or model that the user has to correct before anything can run."""


class UnclearInput(UsageError):
    """An input that can be read in several ways. Each of the `choices` is a line of the message."""

    def __init__(self, question: str, choices: Sequence[str] = ()) -> None:
        self.question, self.choices = redacted(question), redacted(list(choices))
        super().__init__("\n  ".join([question, *choices]))


class ShardError(CapfiltError):
    """One shard can't be processed. The others go on."""


class DamagedShard(ShardError):
    """A shard that is cut or corrupt from some point on."""


class ChangedInput(ShardError):
    """A shard that no longer holds the samples that were captioned or scored."""


class ChangedWhileRead(ShardError):
    """A remote file was replaced during a read. Readers would take an OSError for damage."""


class UnusableSample(CapfiltError):
    """One sample can't be processed. It is dropped, and `reason` is what the decisions say."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def describe(error: BaseException) -> str:
    """Return any error's message as one line, without secrets."""
    message = " ".join(redacted(str(error)).split())
    return message if isinstance(error, CapfiltError) else f"{type(error).__name__}: {message}"
