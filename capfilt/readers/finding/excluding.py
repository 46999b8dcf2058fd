"""`--exclude`: globs for the files that are not to be read."""

import logging
import re
from collections.abc import Sequence

from fsspec.utils import glob_translate

from capfilt.errors import UsageError
from capfilt.io.storage import FileInfo, Location
from capfilt.readers.finding import braces
from capfilt.readers.paths import fixed_start, relative

log = logging.getLogger("capfilt")


class Exclusions:
    """Matches paths within an input, and remembers which globs have matched any."""

    def __init__(self, globs: Sequence[str]) -> None:
        self.anywhere = {glob: compiled(glob, at_any_depth=True) for glob in globs}
        self.whole = {
            glob: compiled(Location.of(glob).url, at_any_depth=False)
            for glob in globs
            if "/" in glob
        }
        self.matched: set[str] = set()

    def match(self, path: str, url: str | None = None) -> bool:
        """`path` is relative to the input, so that `*mask*` doesn't exclude a whole project in
        `/masks/`."""
        found = [
            glob
            for glob, pattern in self.anywhere.items()
            if pattern.match(path) or (url and glob in self.whole and self.whole[glob].match(url))
        ]
        self.matched.update(found)
        return bool(found)

    def match_under(self, root: Location, location: Location) -> bool:
        return self.match(relative(location, root), location.url)

    def match_named(self, pattern: Location, info: FileInfo) -> bool:
        """Match an input, or one of the files that an input's glob expands to."""
        if info.location != pattern:
            return self.match_under(fixed_start(pattern), info.location)
        return self.match("" if info.is_folder else pattern.name, pattern.url)

    @property
    def unmatched(self) -> list[str]:
        return [glob for glob in self.anywhere if glob not in self.matched]

    def warn_of_unmatched(self, members: Sequence[str]) -> None:
        """Warn of globs that matched nothing. `members` are the first names in the first tar."""
        for name in members:
            self.match(name)
        where = ", nor any of the first in its first tar" if members else ""
        for glob in self.unmatched:
            log.warning("--exclude %s matches no file of the input%s", glob, where)


def compiled(glob: str, at_any_depth: bool) -> re.Pattern[str]:
    """A glob that matches a folder matches everything in it."""
    start = "**/" if at_any_depth else ""
    globs = [each.removeprefix("./").rstrip("/") for each in braces.expand(glob)]
    try:
        return re.compile(
            "|".join(glob_translate(start + each + end) for each in globs for end in ("", "/**"))
        )
    except ValueError:
        raise UsageError(f"in --exclude {glob}, ** must stand alone between slashes") from None
