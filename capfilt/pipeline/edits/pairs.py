"""Finds out what has become of each pair that was written to RUN/folder.

A picture is known by its bytes, and never by its name alone.
"""

import posixpath
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeVar

from capfilt.errors import UnusableSample
from capfilt.io import images
from capfilt.io.storage import FileInfo, Location
from capfilt.readers import paths
from capfilt.readers.grouping import stem, suffix
from capfilt.rules.corrections import wording
from capfilt.store.outputs import Contents
from capfilt.store.stamps import Stamp, file_checksum
from capfilt.writers.folder import FolderPair, sidecar_name
from capfilt.writers.trigger import with_trigger, without_trigger

T = TypeVar("T")


@dataclass(eq=False)
class Pair:
    """A picture and its sidecar: as they were written, and as they are now."""

    receipt: str
    written: FolderPair
    picture: Stamp
    sidecar: Stamp
    trigger: str
    file: str | None = None
    """Where the picture is now. None if it is deleted."""
    new_text: str | None = None
    """What a person has put in place of its text."""
    seen_sidecar: Stamp | None = None
    """The sidecar as it was read, if it is not the one that was written."""

    @property
    def sample(self) -> tuple[str, str, str]:
        """The same for all pairs that one picture of the input gave."""
        return self.written.checksum, self.written.key, self.written.shard

    @property
    def stands_for_all(self) -> bool:
        """Whether it is a sample of `--one-per-image`, whose one sidecar is the picture's text."""
        return self.written.id.count("_") == 1

    @property
    def old_text(self) -> str:
        return self.bare(self.written.text)

    def bare(self, text: str) -> str:
        """Spacing and the trigger word make no difference to a text."""
        return without_trigger(wording(text), self.trigger)

    def read_text(self, text: str) -> None:
        self.new_text = bare if (bare := self.bare(text)) not in ("", self.old_text) else None


class Doubt(NamedTuple):
    """A change whose meaning is not certain."""

    problem: str
    """It names the files, and says how to settle it if there is a way."""
    files: list[str]
    pairs: list[Pair]


@dataclass
class Folder:
    location: Location
    contents: Contents
    pairs: list[Pair] = field(init=False)
    doubts: list[Doubt] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.pairs = [
            Pair(id, written, receipt.files[written.file], sidecar, receipt.notes["trigger"])
            for id, receipt in self.contents.receipts.items()
            for written in map(FolderPair._make, receipt.notes.get("pairs", ()))
            for sidecar in [receipt.files.get(sidecar_name(written.file), Stamp("", ""))]
        ]
        self.present: dict[str, FileInfo] = dict(self.contents.present)
        self._changed = {name for names in self.contents.changed.values() for name in names}
        self.read = cache(self._read)

    def has_changed(self, name: str) -> bool:
        return name in self._changed

    def examine(self) -> None:
        """Give each pair its `file` and `new_text`, or note a doubt."""
        displaced = []
        for pair in self.pairs:
            name = pair.written.file
            is_unknown = not pair.picture.checksum and name in self.present
            if name in self._changed and not is_unknown:
                displaced.append(pair)
            else:
                pair.file = name
        if displaced:
            self._find_pictures(displaced)
        texts = {pair.old_text for pair in self.pairs} if displaced else set()
        for pair in self.pairs:
            if pair.file and (
                pair.file != pair.written.file or sidecar_name(pair.file) in self._changed
            ):
                self._read_sidecar(pair, pair.file, texts)

    def _find_pictures(self, displaced: list[Pair]) -> None:
        everything = (info for info in paths.walk(self.location, None) if not info.is_folder)
        self.present |= {paths.relative(info.location, self.location): info for info in everything}
        intact = {pair.file: pair.picture.checksum for pair in self.pairs if pair.file}
        content = {
            name: intact[name] if name in intact else file_checksum(info.location)
            for name, info in self.present.items()
            if suffix(name) in images.SUFFIXES and not info.is_folder
        }
        # Pairs with the same bytes are matched together, since one may have another's name now.
        files = grouped(content, content.__getitem__)
        copies = grouped(self.pairs, lambda pair: pair.picture.checksum)
        for picture in dict.fromkeys(pair.picture.checksum for pair in displaced):
            if picture:
                self._match(copies[picture], files.get(picture, []))
        matched = {pair.file for pair in self.pairs}
        doubted = {pair for doubt in self.doubts for pair in doubt.pairs}
        strangers = [name for name in content if name not in matched]
        self._account_for([p for p in self.pairs if not p.file and p not in doubted], strangers)

    def _match(self, pairs: list[Pair], files: list[str]) -> None:
        """Give each of these pairs, which have the same picture, one of the files that hold it."""
        bare = pairs[0].bare
        clues: list[Callable[[str, str], Hashable]] = [
            lambda name, text: (name, text),
            lambda name, text: (posixpath.basename(name), text),
            lambda _, text: text,
            lambda name, _: name,
            lambda name, _: posixpath.basename(name),
        ]
        for pair in pairs:
            pair.file = None
        texts = {name: bare(self.read(sidecar_name(name))[0] or "") for name in files}
        for clue in clues:
            waiting = grouped(reversed(pairs), lambda p: clue(p.written.file, p.old_text))  # noqa: B023
            for name in files:
                if alike := waiting.get(clue(name, texts[name])):
                    alike.pop().file = name
            taken = {pair.file for pair in pairs}
            pairs, files = [p for p in pairs if not p.file], [f for f in files if f not in taken]
        if files and len({pair.sample for pair in pairs}) > 1:
            problem = (
                f"{files[0]} may be any of {len(pairs)} identical pictures, such as "
                f"{pairs[0].written.file} (change names or texts, and export, before the other)"
            )
            self.doubts.append(Doubt(problem, [*files, *map(sidecar_name, files)], pairs))
            return
        for pair, name in zip(pairs, files, strict=False):
            pair.file = name

    def _account_for(self, missing: list[Pair], strangers: list[str]) -> None:
        """A missing picture is deleted, unless one that capfilt did not write stands in for it."""
        by_name = {posixpath.basename(stem(name)): name for name in strangers}
        by_stem = {stem(name): name for name in strangers}
        by_text = {wording(self.read(sidecar_name(name))[0]): name for name in strangers}
        for pair in missing:
            name, text = pair.written.file, with_trigger(pair.written.text, pair.trigger)
            stranger = by_stem.get(stem(name)) or by_name.get(posixpath.basename(stem(name)))
            if not (stranger := stranger or by_text.get(wording(text))):
                continue
            if stranger == name and not is_picture(self.location / name):
                pair.file = name  # It is damaged. The export keeps a copy, and writes it again.
                continue
            problem = (
                f"{stranger} is not the picture that was written (to use it, copy it over the "
                f"input's {pair.written.key}, and run with --discard-edits)"
            )
            self.doubts.append(Doubt(problem, [stranger, sidecar_name(stranger)], [pair]))

    def _read_sidecar(self, pair: Pair, picture: str, written_texts: set[str]) -> None:
        text, stamp = self.read(name := sidecar_name(picture))
        pair.seen_sidecar = stamp
        if not stamp or stamp.checksum == pair.sidecar.checksum:
            return
        if text is None:
            self.doubts.append(Doubt(f"{name} can't be read (save it as UTF-8)", [name], []))
            pair.seen_sidecar = None
            return
        pair.read_text(text)
        if picture != pair.written.file and pair.new_text in written_texts:
            problem = (
                f"{picture} was {pair.written.file}, but {name} has another picture's text "
                "(move each text with its picture)"
            )
            self.doubts.append(Doubt(problem, [picture, name], [pair]))

    def _read(self, name: str) -> tuple[str | None, Stamp | None]:
        """Return a sidecar's text, which is None if that is not UTF-8, and its stamp."""
        if not (info := self.present.get(name)) or info.is_folder:
            return "", None
        stamp = Stamp(images.checksum(data := info.location.read_bytes()), info.version)
        try:
            text = data.decode("utf-8-sig") if data.strip(b"\0") else ""
        except UnicodeDecodeError:
            return None, stamp
        return None if "\0" in text else text, stamp


def is_picture(file: Location) -> bool:
    try:
        images.decode(file.read_bytes())
    except UnusableSample:
        return False
    return True


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Hashable, list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
