"""Turns the paths, globs and ranges that a user names into files. Outputs are never among them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from functools import cache
from glob import has_magic
from itertools import accumulate, takewhile
from typing import Any, Protocol, runtime_checkable

from capfilt.errors import UsageError
from capfilt.io.prefetch import batched
from capfilt.io.storage import FileInfo, Location, for_each
from capfilt.readers.finding import braces, left_out
from capfilt.readers.finding.left_out import LeftOut
from capfilt.settings.group import PathLike
from capfilt.settings.layout import RESULTS, STATE, WORK

LOOKED_UP_AT_ONCE = 1000
# What operating systems, network drives and photo libraries keep for themselves.
CLUTTER = re.compile(
    r"(?i)__MACOSX|Thumbs\.db|desktop\.ini|\$RECYCLE\.BIN|RECYCLER|System Volume Information"
    r"|lost\+found|@eaDir|@tmp|@Recycle|@Recently-Snapshot|@__thumb|\.@__thumb|#recycle|#snapshot"
    r"|.*\.lrdata"
)
# `reader.py:function`
READER = re.compile(r"(?P<file>.+\.py):(?P<function>[^\W\d]\w*)")


@runtime_checkable
class Dataset(Protocol):
    """What capfilt uses of a `datasets.Dataset`."""

    def __len__(self) -> int: ...

    def select(self, indices: range, /) -> "Dataset": ...

    def with_format(self, type: str) -> Any: ...


Reader = Callable[[], Iterable[Mapping[str, Any]]]
Source = PathLike | Dataset | Reader
Input = Source | Mapping[Any, Dataset]
Inputs = Input | Sequence[Input]


def each_of(inputs: Inputs) -> Iterator[Source]:
    """A `DatasetDict` stands for all of its splits."""
    return (source for _, source in with_splits(inputs))


def with_splits(inputs: Inputs) -> Iterator[tuple[str, Source]]:
    """Yield each input, after its key in a `DatasetDict`."""
    if isinstance(inputs, str | os.PathLike | Dataset) or callable(inputs):
        yield "", inputs
    elif isinstance(inputs, Mapping) and all(isinstance(d, Dataset) for d in inputs.values()):
        yield from ((str(name), dataset) for name, dataset in inputs.items())
    elif isinstance(inputs, list | tuple | Set | Iterator | ValuesView):
        for inner in inputs:
            yield from with_splits(inner)
    else:
        raise UsageError(
            f"can't read a {type(inputs).__name__}; an input is a path, a URL, a datasets.Dataset, "
            "or a function that yields samples (give the function, without calling it)"
        )


def locations_of(inputs: Inputs) -> list[Location]:
    paths = (given for given in each_of(inputs) if isinstance(given, str | os.PathLike))
    return [Location.of(path) for path in paths if not names_reader(path)]


def names_reader(given: Source) -> bool:
    """A name that exists is a file, so that no download can make `capfilt run *` run its code."""
    is_path = isinstance(given, str | os.PathLike)
    return is_path and bool(READER.fullmatch(str(given))) and not os.path.lexists(str(given))


def is_hidden(name: str) -> bool:
    return name.startswith(".") or bool(CLUTTER.fullmatch(name))


def is_run(folder: Location) -> bool:
    return (folder / WORK / STATE).info() is not None


def is_result(location: Location, run: Location | None) -> bool:
    if not (run and location.is_within(run)):
        return False
    return run.is_within(location) or any(location.is_within(run / n) for n in (*RESULTS, WORK))


def refuse_results(inputs: Inputs, run: Location) -> None:
    for location in locations_of(inputs):
        if is_result(location, run):
            raise UsageError(f"{location} is part of the run directory; give -o another folder")


def expand(pattern: Location, run: Location | None) -> list[FileInfo]:
    """A file, a folder, a glob or a `{00..99}` range. A name that exists is taken literally."""
    if pattern.is_local and os.path.lexists(pattern.url) and (info := pattern.info()):
        return [ordinary(info)]

    def look_up(location: Location) -> list[FileInfo]:
        if has_magic(location.url) and not location.is_http:
            found = glob(location, run)
        else:
            found = [ordinary(one)] if (one := location.info()) else []
        if not found:
            raise UsageError(f"the input {location} does not exist")
        return found

    # In batches, so that a wrong range stops at its first missing name.
    batches = batched(map(Location, braces.expand(pattern.url)), LOOKED_UP_AT_ONCE)
    return [info for batch in batches for found in for_each(look_up, batch) for info in found]


def ordinary(info: FileInfo) -> FileInfo:
    if info.is_special:
        raise UsageError(
            f"{info.location} is a pipe, a socket or a device, and capfilt reads an input more "
            "than once; save its data to a file"
        )
    return info


def fixed_start(pattern: Location) -> Location:
    """The folder from which a glob or a range sets out. For a plain path, the path itself."""
    steps = takewhile(lambda step: not has_magic(step) and "{" not in step, pattern.url.split("/"))
    return Location("/".join(steps))


def relative(location: Location, folder: Location) -> str:
    """The path from the folder to a file within it, without a web address's query."""
    url = f"{location.parent.url}/{location.name}" if location.is_http else location.url
    return url.removeprefix(folder.url).lstrip("/")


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

    matches = [info for info in pattern.glob() if not info.is_special and wanted(info.location)]
    return [info for info in matches if not (info.is_folder and known_run(info.location))]


def walk(
    at: Location,
    run: Location | None,
    skipped: LeftOut | None = None,
    above: Sequence[Location] = (),
) -> Iterator[FileInfo]:
    """Files and folders under a folder, except what is hidden and what any capfilt run wrote."""
    children, skipped = at.children(), skipped or LeftOut()
    if above and ((run and at.is_within(run)) or (WORK in children and is_run(at))):
        skipped.add(left_out.OF_A_RUN, at.url)
        return
    for name, info in children.items():
        if is_hidden(name) or info.is_special:
            skipped.add(left_out.NO_FILE if info.is_special else left_out.HIDDEN, info.location.url)
            continue
        yield info
        # A link to a folder above would be walked for ever.
        if info.is_folder and not any(up.is_within(info.location) for up in [*above, at]):
            yield from walk(info.location, run, skipped, [*above, at])


def outermost(named: list[FileInfo]) -> list[FileInfo]:
    """Without the folders that lie inside other named folders."""
    folders = {info.location.url for info in named if info.is_folder}
    return [info for info in named if not (info.is_folder and is_inside(info.location, folders))]


def is_inside(location: Location, folders: set[str]) -> bool:
    steps = location.url.split("/")
    return any("/".join(steps[:depth]) in folders for depth in range(1, len(steps)))
