"""Turns the paths, globs and ranges that a user names into files. Outputs are never among them."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from glob import has_magic
from itertools import accumulate, takewhile

from braceexpand import braceexpand

from capfilt.errors import UsageError
from capfilt.io.storage import FileInfo, Location, for_each
from capfilt.rundir.state import RESULTS, STATE_FILE
from capfilt.settings.group import PathLike

Inputs = PathLike | Sequence[PathLike]

MAX_EXPANSION = 1_000_000
CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini")


def locations_of(inputs: Inputs) -> list[Location]:
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    return [Location.of(path) for path in paths]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in CLUTTER


def is_run(folder: Location) -> bool:
    return (folder / STATE_FILE).info() is not None


def is_result(location: Location, run: Location | None) -> bool:
    if not (run and location.is_within(run)):
        return False
    return run.is_within(location) or any(location.is_within(run / n) for n in (*RESULTS, "work"))


def refuse_results(inputs: Inputs, run: Location) -> None:
    for location in locations_of(inputs):
        if is_result(location, run):
            raise UsageError(f"{location} is part of the run directory; give -o another folder")


def expand(pattern: Location, run: Location | None) -> list[FileInfo]:
    """A file, a folder, a glob or a `{00..99}` range. A name that exists is taken literally."""
    if pattern.is_local and (info := pattern.info()):
        return [info]
    ranges = re.findall(r"\{(-?\d+)\.\.(-?\d+)", pattern.url)
    if math.prod(abs(int(last) - int(first)) + 1 for first, last in ranges) > MAX_EXPANSION:
        raise UsageError(f"{pattern} stands for over {MAX_EXPANSION:,} names; check its range")
    try:
        locations = [Location(url) for url in braceexpand(pattern.url, escape=False)]
    except ValueError:
        raise UsageError(f"the input {pattern} does not exist, or lacks a brace") from None

    def look_up(location: Location) -> list[FileInfo]:
        if has_magic(location.url) and not location.is_http:
            found = glob(location, run)
        else:
            found = [one] if (one := location.info()) else []
        if not found:
            raise UsageError(f"the input {location} does not exist")
        return found

    return [info for found in for_each(look_up, locations) for info in found]


def glob(pattern: Location, run: Location | None) -> list[FileInfo]:
    """`**` goes where a walk would. Other patterns may name another run's output on purpose."""
    base = "/".join(takewhile(lambda step: not has_magic(step), pattern.url.split("/")))
    known_run = cache(is_run)

    def wanted(match: Location) -> bool:
        steps = match.url.removeprefix(f"{base}/").split("/")
        if any(map(is_hidden, steps)) or is_result(match, run):
            return False
        folders = list(accumulate(steps[:-1], Location.__truediv__, initial=Location(base)))[1:]
        return "**" not in pattern.url or not any(map(known_run, folders))

    matches = [info for info in pattern.glob() if wanted(info.location)]
    return [info for info in matches if not (info.is_folder and known_run(info.location))]


def walk(at: Location, run: Location | None, above: Sequence[Location] = ()) -> Iterator[FileInfo]:
    """Everything under a folder, except what is hidden and what any capfilt run wrote."""
    children = at.children()
    if above and ((run and at.is_within(run)) or ("work" in children and is_run(at))):
        return
    for name, info in children.items():
        if not is_hidden(name):
            yield info
            # A link to a folder above would be walked for ever.
            if info.is_folder and not any(up.is_within(info.location) for up in [*above, at]):
                yield from walk(info.location, run, [*above, at])


def outermost(named: list[FileInfo]) -> list[FileInfo]:
    """Without the folders that lie inside other named folders."""
    folders = {info.location.url for info in named if info.is_folder}
    return [info for info in named if not (info.is_folder and is_inside(info.location, folders))]


def is_inside(location: Location, folders: set[str]) -> bool:
    steps = location.url.split("/")
    return any("/".join(steps[:depth]) in folders for depth in range(1, len(steps)))
