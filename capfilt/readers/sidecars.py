"""Tells which files hold which picture's text: by a suffix such as `txt`, or by a pattern."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable, Iterator

from capfilt.io import images
from capfilt.readers.fields import SIDECARS
from capfilt.readers.grouping import prefixes, stem, suffix
from capfilt.settings.reading import ReadSettings

PIECE = re.compile(r"(?:(?!\d)[^\s!-/:-@\[-`{-~])+|\d+")
# Files that are about a dataset as a whole.
NOTES = re.compile(
    r"(?i)(read[-_ ]?me|licen[cs]es?|copying|copyright|credits?|attributions?|notes?|changelog"
    r"|citation|classes|requirements)\b.*|.*\.log"
)
SHARED = 2  # The place of a post's name among the `loose_names`.
Name = tuple[str, ...]


def file_fields(settings: ReadSettings) -> list[str]:
    """The suffixes and patterns of the files to look for. A path such as `meta.json.caption` may
    lead into a file, so each start of a named field is one."""
    named = (start for name in settings.named_text_fields for start in (name, *prefixes(name)))
    spelled = (name if is_pattern(name) else name.lower() for name in named if name[-1:] != "*")
    return list(dict.fromkeys((*spelled, *SIDECARS)))


def is_pattern(field: str) -> bool:
    return "*" in field


def pair_up(field: str, pictures: Iterable[str], files: Iterable[str]) -> dict[str, str]:
    """Map each picture's path to that of its file of this field."""
    files = (path for path in files if suffix(path) not in images.SUFFIXES)
    if not is_pattern(field):
        return by_suffix(field, pictures, files)
    return (by_pattern if is_pattern(name_of(field)) else by_folder)(field, pictures, files)


def by_suffix(field: str, pictures: Iterable[str], files: Iterable[str]) -> dict[str, str]:
    """Some tools write `a.txt` for `a.jpg`, and others `a.jpg.txt`."""
    ending = f".{field}"
    owned = {composed(p[: -len(ending)]): p for p in files if p.lower().endswith(ending)}
    names = ((picture, composed(picture)) for picture in (pictures if owned else ()))
    return {p: file for p, name in names if (file := owned.get(name) or owned.get(stem(name)))}


def by_folder(pattern: str, pictures: Iterable[str], files: Iterable[str]) -> dict[str, str]:
    """`*/caption.txt` is the file of that name in the picture's own folder."""
    name = name_of(pattern).lower()
    owned = {folder_of(path): path for path in files if name_of(path).lower() == name}
    return {picture: file for picture in pictures if (file := owned.get(folder_of(picture)))}


def by_pattern(pattern: str, pictures: Iterable[str], files: Iterable[str]) -> dict[str, str]:
    """In `captions/*.txt`, the star is a picture's name, and the folder may lie at any depth."""
    *folders, last = pattern.split("/")
    before, _, after = last.rpartition("*")
    shape = re.compile(f"(?is){re.escape(before)}(.+){re.escape(after)}")
    named: dict[Name, list[tuple[str, str, set[str]]]] = {}
    for path in files:
        *above, name = path.split("/")
        is_inside = all(fnmatch.filter(above, folder) or folder in above for folder in folders)
        if is_inside and (star := shape.fullmatch(name)):
            named.setdefault(loosely(star[1]), []).append((path, star[1], {*above} - {*folders}))
    pairs, pictures = {}, list(pictures if named else ())
    # `p.txt` is for `p.jpg` if there is one, and then not for `p_2.jpg`.
    own_names = {loosely(stem(name_of(picture))) for picture in pictures}
    for picture in pictures:
        *above, name = picture.split("/")
        fitting = [
            (-closeness, star in (name, stem(name)), len(within), path)
            for closeness, loose in enumerate(loose_names(name))
            for path, star, within in named.get(loose, ())
            if within <= {*above} and not (closeness == SHARED and loose in own_names)
        ]
        if fitting:
            pairs[picture] = max(fitting)[-1]
    return without_disputed(pairs)


def without_disputed(pairs: dict[str, str]) -> dict[str, str]:
    """`captions/1.txt` may be for `cats/1.jpg` or for `dogs/1.jpg`, so neither gets it."""
    folders: dict[str, set[str]] = {}
    for picture, file in pairs.items():
        folders.setdefault(file, set()).add(folder_of(picture))
    return {
        picture: file
        for picture, file in pairs.items()
        if len(folders[file]) == 1 or folder_of(picture) == folder_of(file)
    }


def loose_names(name: str) -> Iterator[Name]:
    """What a picture's text may be named after. The pictures of a post, `p_1` and `p_2`, share the
    text `p`."""
    yield loosely(name)
    yield (bare := loosely(stem(name)))
    if bare[1:] and bare[-1].isdigit():
        yield bare[:-1]


def loosely(name: str) -> Name:
    """A name's words and numbers, without case, punctuation and leading zeros."""
    return tuple(piece.lstrip("0") or "0" for piece in PIECE.findall(composed(name).casefold()))


def composed(path: str) -> str:
    """macOS spells an accent in a file's name as two characters, and people type one."""
    return unicodedata.normalize("NFC", path)


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]
