"""Tells the pictures that only serve another picture: masks, depth maps and thumbnails."""

import math
import re
from collections.abc import Collection, Iterable

import numpy as np
from PIL import Image, ImageOps

from capfilt.errors import CapfiltError
from capfilt.io import images
from capfilt.readers.containers import entry_files
from capfilt.readers.finding.path_index import endings
from capfilt.readers.grouping import stem
from capfilt.readers.sidecars import is_pattern
from capfilt.records import Entry, ListedFile, evenly
from capfilt.settings.reading import ReadSettings

ONETRAINER = re.compile(r"(?i)-(masklabel|condlabel)\d*$")
SMALL = r"thumb|thumbnail|preview|tn"
WORD = (
    rf"(?:mask|seg|segmentation|matte|alpha|trimap|depth|label|gt|control|conditioning|{SMALL})s?"
)
SIZE = r"-\d{2,4}x\d{2,4}"  # As WordPress names its smaller copies.
AFFIX = re.compile(rf"(?i)[-_. ]{WORD}(?:[-_]?\d+)?$|^{WORD}[-_]|{SIZE}$")
FOLDER = re.compile(rf"(?i)(?:.*[-_ ])?{WORD}|{WORD}[-_ ].*|segmentation.*|annotations?")
THUMBNAIL = re.compile(rf"(?i){SMALL}|\dx")
CHECKED_OF_A_KIND = 50
LOOK, GLANCE = (64, 64), (8, 8)
THUMBNAIL_DIFFERENCE = 10  # In levels of 255.
COLOUR_CAST, MOST_COLOURS, ASPECT_TOLERANCE = 8, 64, 0.02


def by_name(paths: Collection[str]) -> dict[str, tuple[str, str | None]]:
    """Find the paths whose names suggest one. Map each to a glob for its kind, and to the
    picture that it seems to belong to."""
    # Ignore the folders that all paths share: the whole project may lie in `masks/`.
    start = min(paths, default="")
    while start and not max(paths).startswith(f"{start}/"):
        start = start.rpartition("/")[0]
    owners: dict[str, str] = {}
    suspects = {}
    for path in paths:
        *folders, name = path[len(start) :].split("/")
        base, ending = stem(name), name[len(stem(name)) :]
        marked = next(filter(FOLDER.fullmatch, folders), None)
        if affix := ONETRAINER.search(base) or AFFIX.search(base):
            word = re.sub(r"\d+$", "*", affix[0])
            glob = f"*{word}{ending}" if affix.start() else f"{word}*{ending}"
            suspects[path] = glob, base[: affix.start()] + base[affix.end() :]
        elif marked:
            suspects[path] = f"{marked}/", base
        if not marked:
            owners[stem(path)] = owners[base] = owners[name] = path
    found = {}
    for path, (glob, base) in suspects.items():
        owner = owners.get(f"{path.rpartition('/')[0]}/{base}") or owners.get(base)
        if owner or (is_certain(path) and len(suspects) < len(paths)):
            found[path] = glob, owner
    return found


def is_certain(path: str) -> bool:
    return bool(ONETRAINER.search(stem(path)))


def among(entries: Iterable[Entry], settings: ReadSettings) -> set[str]:
    """Return the paths of such pictures among `entries`. The pixels are checked too, since a name
    is seldom enough: `gas_mask.jpg` may lie beside `gas.jpg`."""
    pictures: dict[str, ListedFile] = {}
    described, mentioned = set[str](), set[str]()
    for entry in entries:
        if entry.image and (path := entry_files.picture_of(entry)):
            pictures[path] = entry.files[entry.image]
            # A file that a pattern has found may be the other picture's.
            sidecars = entry.files.keys() - {entry.image, "json"}
            if entry.columns or not all(map(is_pattern, sidecars)):
                described.add(path)
        mentioned.update(cell for cell in entry.columns.values() if isinstance(cell, str))
    named = by_name(pictures)
    # Pictures that are named in another picture's row, such as ControlNet's `conditioning_image`.
    found = {p for p in pictures.keys() - described if not mentioned.isdisjoint(endings(p))}
    found |= set(filter(is_certain, named))
    kinds: dict[str, list[tuple[str, str]]] = {}
    for path, (glob, owner) in named.items():
        if owner and path not in found and path not in described:
            kinds.setdefault(glob, []).append((path, owner))
    files = entry_files.Files()
    for glob, pairs in kinds.items():
        verdicts = {
            path: serves(glob, pictures[path], pictures[owner], files, settings)
            for path, owner in evenly(pairs, CHECKED_OF_A_KIND)
        }
        usual = 2 * sum(verdicts.values()) > len(verdicts)
        found.update(path for path, _ in pairs if verdicts.get(path, usual))
    return found


def serves(
    glob: str, file: ListedFile, owner: ListedFile, files: entry_files.Files, settings: ReadSettings
) -> bool:
    if max(file[1], owner[1]) > settings.max_member_bytes:
        return False
    try:
        suspect = images.decode(files.read(file), settings.max_pixels)
        if not (THUMBNAIL.search(glob) or has_colours_of_a_mask(suspect)):
            return False
        original = images.decode(files.read(owner), settings.max_pixels)
    except (CapfiltError, OSError):
        return False
    if THUMBNAIL.search(glob):
        return is_thumbnail(suspect, original)
    return abs(aspect(suspect) / aspect(original) - 1) <= ASPECT_TOLERANCE


def has_colours_of_a_mask(image: Image.Image) -> bool:
    """A mask is grey, or black and a few flat colours."""
    pixels = np.asarray(image.resize(LOOK, Image.Resampling.NEAREST))
    colours = np.unique(pixels.reshape(-1, 3), axis=0)
    is_grey = np.ptp(colours, axis=1).max() <= COLOUR_CAST
    return bool(is_grey or (len(colours) <= MOST_COLOURS and not colours[0].any()))


def is_thumbnail(image: Image.Image, original: Image.Image) -> bool:
    """It is at most half as wide and high, or it is no larger and shows the original's middle."""
    share = math.prod(image.size) / math.prod(original.size)
    one, other = (np.asarray(ImageOps.fit(each, GLANCE), float) for each in (image, original))
    return share <= 0.25 or (share <= 1 and np.abs(one - other).mean() <= THUMBNAIL_DIFFERENCE)


def aspect(image: Image.Image) -> float:
    """Return the long side over the short one, since a mask lacks the EXIF that turns its
    picture."""
    return max(image.size) / min(image.size)
