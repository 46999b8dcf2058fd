"""Finds files that are named after pictures without a text, and that no setting takes yet."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from capfilt.readers import contents, sidecars
from capfilt.readers.account.offers import Offer
from capfilt.readers.grouping import family, has_labelled_fields, stem
from capfilt.readers.sidecars import Name, folder_of, name_of
from capfilt.records import evenly
from capfilt.settings.reading import ReadSettings

BREAK = re.compile(r"[-_. ()\[\]]")
MOST_NAMES, MOST_PATTERNS, FILES_READ = 5000, 12, 20
MOST_BYTES = 2**17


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


def sidecar_offers(shelf: Shelf, settings: ReadSettings) -> tuple[list[Offer], set[str]]:
    """Try each likely `--text-field` as the reader would. Also return the files that it pairs."""
    offers, paired = list[Offer](), set[str]()
    for field in likely_fields(shelf):
        pairs = sidecars.pair_up(field, shelf.pictures, shelf.unused)
        helped = [picture for picture in shelf.bare if picture in pairs]
        paired.update(pairs.values())
        files = [
            pairs[p] for p in evenly(helped, FILES_READ) if shelf.unused[pairs[p]] < MOST_BYTES
        ]
        held = (
            contents.held_in(field, shelf.start_of(file, MOST_BYTES), settings) for file in files
        )
        offers += [
            Offer(found.example, {(shelf.url, picture) for picture in helped}, (found.name,))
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
    paths = [path for path in shelf.unused if not sidecars.NOTES.fullmatch(name_of(path))]
    in_folder = Counter(map(folder_of, shelf.pictures))
    # Some tools give each picture a folder of its own.
    alone = {folder for folder in map(folder_of, shelf.bare) if folder and in_folder[folder] == 1}
    found = Counter(
        field_for(path, pictures) or (folder_of(path) in alone and f"*/{name_of(path)}")
        for path in evenly(paths, MOST_NAMES)
    )
    return [field for field, _ in found.most_common() if field][:MOST_PATTERNS]


def field_for(path: str, pictures: Mapping[Name, list[str]]) -> str | None:
    name = name_of(path)
    for start, end in spans(name):
        if not (alike := pictures.get(sidecars.loosely(name[start:end]))):
            continue
        owner = name[start:end]
        is_beside = {f"{folder_of(path)}/{owner}".lstrip("/")} & {
            *alike[:99],
            *map(stem, alike[:99]),
        }
        if is_beside and not start and name[end] == ".":
            return name[end + 1 :].lower()
        around = {step for picture in alike[:99] for step in picture.split("/")}
        steps = path.split("/")[:-1]
        folders = [step for step in steps if step not in around or step == ".."]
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
    texts = {family(path): path for path in shelf.unused if path.endswith((".txt", ".caption"))}
    offers = {}
    for picture in shelf.bare:
        start = len(family(picture)) + 1
        text, label = texts.get(family(picture)), picture[start:]
        if text and label not in offers and has_labelled_fields(picture, {stem(text)}):
            kind, example = contents.kind_of(
                contents.held_in(text, shelf.start_of(text, MOST_BYTES), settings)
            )
            if kind in contents.TEXTS:
                offers[label] = Offer(
                    example,
                    {(shelf.url, picture)},
                    (text[start:],),
                    settings=(("image-field", label),),
                )
    return list(offers.values())


def lone_texts(shelf: Shelf, paths: Collection[str], settings: ReadSettings) -> list[Offer]:
    """Texts whose names lead to no picture. They count if no picture has a text, and if they are
    many, or named for captions."""
    texts = [
        path
        for path in paths
        if path.lower().endswith((".txt", ".caption"))
        and not sidecars.NOTES.fullmatch(name_of(path))
    ]
    named = [path for path in texts if "caption" in path.lower()]
    texts = texts if len(texts) >= max(2, len(shelf.bare) / 2) else named
    if len(shelf.bare) < len(shelf.pictures):
        return []
    for path in texts[:FILES_READ]:
        kind, example = contents.kind_of(
            contents.held_in(path, shelf.start_of(path, 4000), settings)
        )
        if kind in (contents.WORDS, contents.SENTENCES):
            picture = next(iter(shelf.bare))
            remedy = f"put each picture's text beside it, as {stem(picture)}.txt; {path} names none"
            return [Offer(example, {(shelf.url, picture)}, remedy=remedy)]
    return []
