"""Tries a remote request again, for as long as that may help."""

import logging
import re
import time
from collections.abc import Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from http.client import responses as status_names
from typing import TypeVar

from capfilt.errors import CapfiltError, describe
from capfilt.redaction import has_unencoded_password, redacted

T = TypeVar("T")

CONNECT_SECONDS, READ_SECONDS = 30, 60
RETRY_DELAYS = (0.25, 1.0, 2.0, 5.0)
LONGEST_WAIT = 300  # The Hugging Face Hub counts requests over five minutes.
WAIT_WORTH_A_WARNING = 10
TEMPORARY_STATUSES = (408, 425, 429)
IF_REFUSED = "check or renew the token or password"
IF_HUB_REFUSES = "check the name, and set HF_TOKEN if the repository is private or gated"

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


def status_error(url: str, status: int, headers: Mapping[str, str]) -> Exception:
    """Return the error to raise for an HTTP status other than success."""
    if status in (404, 410):
        return FileNotFoundError()
    answer = f"the server answered {status} {status_names.get(status, '')}".strip()
    if reason := headers.get("X-Error-Message"):
        answer += f": {reason}"
    if status >= 500 or status in TEMPORARY_STATUSES:
        return Busy(answer, seconds_to_wait(headers))
    if status in (401, 403):
        answer += f"; {IF_HUB_REFUSES if url.startswith('hf://') else IF_REFUSED}"
    elif status == 407:
        answer += "; check the proxy's user and password"
    return Unreachable.at(url, answer)


def seconds_to_wait(headers: Mapping[str, str]) -> float:
    asked = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        return float(asked)
    if date := parsedate_tz(asked):
        return mktime_tz(date) - time.time()
    # The Hub says how many requests remain (r), and when it starts to count again (t).
    spent = re.search(r"\br=0; *t=(\d+)", headers.get("RateLimit", ""))
    return int(spent[1]) if spent else 0


def with_retries(url: str, action: Callable[[], T], retry: bool = True) -> T:
    """Call `action` until it works. If no attempt does, raise an OSError that names `url`.

    The library's error is not chained to it, because its message may hold a token.
    """
    delays = list(RETRY_DELAYS) if retry else []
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
