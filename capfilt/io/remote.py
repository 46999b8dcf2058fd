"""Tries a remote request again, for as long as that may help."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from capfilt.errors import CapfiltError, describe
from capfilt.redaction import has_unencoded_password, redacted

T = TypeVar("T")

CONNECT_SECONDS, READ_SECONDS = 30, 60
RETRY_DELAYS = (0.25, 1.0, 2.0, 5.0)
# The Hugging Face Hub counts requests over five minutes.
LONGEST_WAIT = 300
WAIT_WORTH_A_WARNING = 10

log = logging.getLogger("capfilt")


class Unreachable(CapfiltError, OSError):
    """A failure that another attempt would not mend."""

    @classmethod
    def at(cls, url: str, cause: str) -> "Unreachable":
        if has_unencoded_password(url):  # A library's message would repeat a part of it.
            cause = "a password's / ? # and @ must be written as %2F %3F %23 and %40"
        return cls(f"can't reach {url} ({cause})")


class Busy(CapfiltError):
    """A server's answer that asks for another attempt, after `wait` seconds."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


def with_retries(url: str, action: Callable[[], T]) -> T:
    """Each library has its own errors; whatever the last attempt raises becomes an OSError.
    It is not chained to the library's, whose message may hold a token."""
    delays = list(RETRY_DELAYS)
    while True:
        try:
            return action()
        except Busy as busy:
            cause, wait = describe(busy), busy.wait
        except CapfiltError:
            raise
        except FileNotFoundError:
            raise FileNotFoundError(redacted(url)) from None
        except PermissionError as refusal:
            raise Unreachable.at(url, describe(refusal)) from None
        except Exception as error:
            cause, wait = describe(error), 0
        if wait > LONGEST_WAIT:
            raise Unreachable.at(url, f"{cause}, and asks for a pause of {wait:,.0f} s; try later")
        if not delays or has_unencoded_password(url):
            raise Unreachable.at(url, cause)
        if wait >= WAIT_WORTH_A_WARNING:
            log.warning("waiting %d s for %s (%s)", wait, url, cause)
        time.sleep(max(delays.pop(0), wait))
