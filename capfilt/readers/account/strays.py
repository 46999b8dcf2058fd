"""Finds files that are named after pictures without a text, and that no setting takes yet."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from capfilt.readers import contents, sidecars
from capfilt.readers.account.offers import Offer
from capfilt.readers.fields import PLAIN_TEXT, SIDECARS
from capfilt.readers.grouping import family, has_labelled_fields, stem, suffix
from capfilt.readers.sidecars import Name, folder_of, name_of
from capfilt.readers.values.structures import PHRASE
from capfilt.records import evenly
from capfilt.settings.reading import ReadSettings

BREAK = re.compile(r"[-_. ()\[\]]")
MOST_NAMES, MOST_PATTERNS, FILES_READ = 5000, 12, 20
MOST_BYTES, MOST_NAMESAKES = 2**17, 100


@dataclass(frozen=True)
class Shelf:
    """A folder or an archive, in which pictures lack texts. Paths start within it."""

    url: str
    pictures: Collection[str]
    bare: Collection[str]
    """The pictures without a text."""
    unused: Mapping[str, int]
    """The sizes of the files that are in no picture's sample."""
    start_of: Callable[[str, int], bytes]
    """Reads so many bytes of such a file."""

    def keys_of(self, pictures: Iterable[str]) -> set[tuple[str, str]]:
        return {(self.url, picture) for picture in pictures}

    def held_in(self, path: str, settings: ReadSettings) -> Any:
        return contents.held_in(path, self.start_of(path, MOST_BYTES), settings)


def sidecar_offers(shelf: Shelf, settings: ReadSettings) -> tuple[list[Offer], set[str]]:
    """Try each likely `--text-field` as the reader would. Also return the files that it pairs."""
    offers, paired = list[Offer](), set[str]()
    for field in likely_fields(shelf):
        pairs = sidecars.pair_up(field, shelf.pictures, shelf.unused)
        helped = [picture for picture in shelf.bare if picture in pairs]
        paired.update(pairs.values())
        files = (pairs[picture] for picture in evenly(helped, FILES_READ))
        held = (shelf.held_in(file, settings) for file in files if shelf.unused[file] < MOST_BYTES)
        offers += [
            Offer(found.example, shelf.keys_of(helped), (found.name,))
            for found in contents.tally(contents.within(field, value) for value in held)
            if found.could_be_text
        ]
    return offers, paired


def likely_fields(shelf: Shelf) -> list[str]:
    """The suffixes and patterns that most often lead from a picture to an unused file."""
    pictures: dict[Name, list[str]] = {}
    for picture in shelf.bare:
        for name in sidecars.loose_names(name_of(picture)):
            pictures.setdefault(name, []).append(picture)
    in_folder = Counter(map(folder_of, shelf.pictures))
    # Some tools give each picture a folder of its own.
    alone = {folder for folder in map(folder_of, shelf.bare) if folder and in_folder[folder] == 1}
    found = Counter(
        field_for(path, pictures) or (folder_of(path) in alone and f"*/{name_of(path)}")
        for path in evenly(list(shelf.unused), MOST_NAMES)
    )
    return [field for field, _ in found.most_common() if field][:MOST_PATTERNS]


def field_for(path: str, pictures: Mapping[Name, list[str]]) -> str | None:
    name = name_of(path)
    for start, end in spans(name):
        if not (alike := pictures.get(sidecars.loosely(name[start:end]), [])[:MOST_NAMESAKES]):
            continue
        ending = name[end + 1 :].lower()
        if name[end] == "." and sidecars.pair_up(ending, alike, [path]):
            return ending
        shared = {step for picture in alike for step in picture.split("/")}
        folders = [step for step in path.split("/")[:-1] if step not in shared]
        return "/".join([*folders, f"{name[:start]}*{name[end:]}"])
    return None


def spans(name: str) -> Iterator[tuple[int, int]]:
    """The parts of a file's name, before its suffix, that could be a picture's. Longest first."""
    breaks = [found.start() for found in BREAK.finditer(name, 1, len(stem(name)) + 1)]
    pairs = [(start, end) for start in (0, *(at + 1 for at in breaks[:3])) for end in breaks[-6:]]
    yield from sorted((p for p in pairs if p[0] < p[1]), key=lambda p: (p[0] - p[1], p[0]))


def in_a_tar(offer: Offer, shelf: Shelf) -> Offer:
    """A tar is read in one pass, so only files of one key can be joined."""
    remedy = f"unpack {name_of(shelf.url)} and give the folder, since {offer.fields[0]} lies apart"
    return Offer(offer.example, offer.pictures, remedy=remedy)


def labelled_members(shelf: Shelf, settings: ReadSettings) -> list[Offer]:
    """`k.edit.txt` may describe `k.in.jpg` or `k.out.jpg`."""
    texts = {family(path): path for path in shelf.unused if suffix(path) in PLAIN_TEXT}
    offers = {}
    for picture in shelf.bare:
        start = len(family(picture)) + 1
        text, label = texts.get(family(picture)), picture[start:]
        if text and label not in offers and has_labelled_fields(picture, {stem(text)}):
            kind, example = contents.kind_of(shelf.held_in(text, settings))
            if kind in contents.TEXTS:
                flags = (("image-field", label),)
                offers[label] = Offer(example, shelf.keys_of([picture]), (text[start:],), (), flags)
    return list(offers.values())


def lone_texts(shelf: Shelf, paths: Collection[str]) -> list[Offer]:
    """Texts whose names lead to no picture. They count only if no picture has a text, and if they
    are many, or are named for captions."""
    if len(shelf.bare) < len(shelf.pictures):
        return []
    texts = [path for path in paths if suffix(path) in SIDECARS]
    if len(texts) < max(2, len(shelf.bare) / 2):
        texts = [path for path in paths if re.search("(?i)caption|prompt|description", path)]
    for path in texts[:FILES_READ]:
        start = shelf.start_of(path, MOST_BYTES).decode(errors="replace")
        if "\0" not in start and PHRASE.search(start):
            remedy = (
                f"nothing says which picture the words in {path} are for; put each text beside its "
                "picture, as a.txt for a.jpg, or write a reader"
            )
            return [Offer("", shelf.keys_of(shelf.bare), remedy=remedy)]
    return []
