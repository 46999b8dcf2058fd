"""What to do about a file of capfilt's own that is cut or garbled: say so, and make it again."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from capfilt.errors import ShardError
from capfilt.io.storage import Location

T = TypeVar("T")

# What reading JSON that is absent, cut or of another shape can raise.
UNREADABLE = (
    *(FileNotFoundError, NotADirectoryError, IsADirectoryError, RecursionError),
    *(ValueError, LookupError, TypeError, AttributeError),
)

log = logging.getLogger("capfilt")


class DamagedFile(ShardError):
    """A file that capfilt wrote can't be read back. The input is not to blame."""

    @staticmethod
    def at(file: Location) -> "DamagedFile":
        return DamagedFile(f"{file} is damaged; `capfilt run` makes it again")


def parsed(file: Location, parse: Callable[[Any], T]) -> T | None:
    """What `parse` makes of a JSON file, or None if that is missing or damaged."""
    try:
        return parse(file.read_json())
    except UNREADABLE:
        return None


def recalled(file: Location, parse: Callable[[Any], T]) -> T | None:
    """The same, for a result that the caller makes again. Damage is reported."""
    if (value := parsed(file, parse)) is None and file.info():
        report_damage(file)
    return value


def report_damage(file: Location) -> None:
    log.warning("%s is damaged, and is made again", file)
