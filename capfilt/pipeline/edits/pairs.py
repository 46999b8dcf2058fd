"""Finds out what has become of each pair that was written to RUN/folder.

A picture is known by its bytes, and never by its name alone.
"""

import posixpath
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeVar

from capfilt.errors import UnusableSample
from capfilt.io import images
from capfilt.io.storage import Location
from capfilt.readers import paths
from capfilt.readers.fields import printable
from capfilt.readers.grouping import stem, suffix
from capfilt.rules.corrections import wording
from capfilt.store.outputs import Contents, Receipt
from capfilt.store.stamps import UNKNOWN, Stamp, file_checksum
from capfilt.writers.folder import FolderPair, sidecar_name
from capfilt.writers.template import Template

T = TypeVar("T")


@dataclass(eq=False)
class Pair:
    """A picture and its sidecar: as they were written, and as they are now."""

    receipt: str
    written: FolderPair
    picture: Stamp
    sidecar: Stamp
    template: Template
    split: str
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
    def place(self) -> str:
        """Where the picture is now or, if it is deleted, where it was."""
        return self.file or self.written.file

    @property
    def is_moved(self) -> bool:
        return self.place != self.written.file

    @property
    def stands_for_all(self) -> bool:
        """Whether it is its picture's only sample, as with `--one-per-image` or `--template`."""
        return self.written.id.count("_") == 1

    @property
    def old_text(self) -> str:
        return self.bare(self.written.text)

    def bare(self, text: str) -> str:
        """Spacing, the trigger and what a template puts around a text make no difference to it."""
        return self.template.bare(text)

    def read_text(self, text: str) -> None:
        is_rewrapped = self.bare(wording(text)) == self.old_text
        bare = self.bare(text)
        self.new_text = None if is_rewrapped or bare in ("", self.old_text) else bare


class Doubt(NamedTuple):
    """A change whose meaning is not certain."""

    problem: str
    """It names the files, and says how to settle it if there is a way."""
    files: list[str]
    pairs: list[Pair]


class Folder:
    """RUN/folder, as it is now."""

    def __init__(self, location: Location, contents: Contents, users_files: Iterable[str]) -> None:
        """`users_files` are the pictures that were the person's own at the last look."""
        self.location, self.contents, self._users_files = location, contents, set(users_files)
        self.pairs = [
            Pair(
                id,
                written,
                receipt.files[written.file],
                sidecar,
                template_of(receipt),
                receipt.split,
            )
            for id, receipt in contents.receipts.items()
            for written in map(FolderPair._make, receipt.notes.get("pairs", ()))
            for sidecar in [receipt.files.get(sidecar_name(written.file), UNKNOWN)]
        ]
        self.doubts: list[Doubt] = []
        found = paths.walk(location, None) if contents.receipts else ()
        self.present = {paths.relative(i.location, location): i for i in found if not i.is_folder}
        self.changed = {name for names in contents.changed.values() for name in names}
        self.read = cache(self._read)

    @property
    def other_pictures(self) -> list[str]:
        """Those that belong to no pair."""
        ours = {pair.file for pair in self.pairs}
        return [
            name for name in self.present if suffix(name) in images.SUFFIXES and name not in ours
        ]

    def examine(self) -> None:
        """Give each pair its `file` and `new_text`, or note a doubt."""
        for pair in self.pairs:
            name = pair.written.file
            is_unknown = not pair.picture.checksum and name in self.present
            pair.file = name if is_unknown or name not in self.changed else None
        if displaced := [pair for pair in self.pairs if not pair.file]:
            self._find_pictures(displaced)
        found = [pair for pair in self.pairs if pair.file]
        for pairs in grouped(found, lambda pair: pair.sample).values():
            # Only their texts tell whether a picture's pairs have changed places.
            if pairs[1:] and any(sidecar_name(pair.place) in self.changed for pair in pairs):
                self._match(pairs, [pair.place for pair in pairs])
        for pair in found:
            if pair.is_moved or sidecar_name(pair.place) in self.changed:
                self._read_sidecar(pair)
        self._check_moves([pair for pair in found if pair.is_moved])

    def _find_pictures(self, displaced: list[Pair]) -> None:
        content = {pair.place: pair.picture.checksum for pair in self.pairs if pair.file}
        for name in self.other_pictures:
            if name not in self._users_files:
                content[name] = file_checksum(self.present[name].location)
        # Pairs with the same bytes are matched together, since one may have another's name now.
        files = grouped(sorted(content), content.__getitem__)
        copies = grouped(self.pairs, lambda pair: pair.picture.checksum)
        for picture in dict.fromkeys(pair.picture.checksum for pair in displaced):
            if picture:
                self._match(copies[picture], files.get(picture, []))
        doubted = {pair for doubt in self.doubts for pair in doubt.pairs}
        missing = [pair for pair in self.pairs if not pair.file and pair not in doubted]
        self._account_for(missing, [name for name in self.other_pictures if name in content])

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

    def _account_for(self, missing: list[Pair], new_pictures: list[str]) -> None:
        """A missing picture is deleted, unless a new one has its name, or its unique text."""
        by_name = {posixpath.basename(stem(name)): name for name in new_pictures}
        by_path = {stem(name): name for name in new_pictures}
        by_text = {wording(self.read(sidecar_name(name))[0]): name for name in new_pictures}
        shared = {pair.old_text for pair in self.pairs if pair.file}
        for pair in missing:
            name, text = pair.written.file, pair.template.around(pair.old_text)
            new = by_path.get(stem(name)) or by_name.get(posixpath.basename(stem(name)))
            if not new and pair.old_text not in shared:
                new = by_text.get(wording(text))
            if new == name and not is_picture(self.location / name):
                pair.file = name  # It is damaged. The export keeps a copy, and writes it again.
            elif new:
                problem = (
                    f"{new} is not the picture that was written as {name} (if it is a better "
                    f"version, put it in the input in place of {pair.written.key} and run with "
                    "--discard-edits, which captions it anew; if it is another picture, move it "
                    "out until after the export)"
                )
                self.doubts.append(Doubt(problem, [new, sidecar_name(new)], [pair]))

    def _read_sidecar(self, pair: Pair) -> None:
        text, stamp = self.read(name := sidecar_name(pair.place))
        if text is None:
            self.doubts.append(Doubt(f"{name} can't be read (save it as UTF-8)", [name], []))
            return
        pair.seen_sidecar = stamp
        if stamp and stamp.checksum != pair.sidecar.checksum:
            pair.read_text(text)

    def _check_moves(self, moved: list[Pair]) -> None:
        """A picture may have been moved without its text, and now lie beside another's."""
        owners = {stem(pair.written.file): pair.written.checksum for pair in self.pairs}
        staying = {pair.old_text for pair in self.pairs if pair.file and not pair.new_text}
        homeless = {pair.old_text for pair in self.pairs} - staying
        places = {stem(pair.place) for pair in self.pairs if pair.file}
        edited = self.changed & self.present.keys()
        for pair in moved:
            was, now = pair.written.file, pair.place
            has_anothers_name = owners.get(stem(now), pair.sample[0]) != pair.sample[0]
            left_behind = sidecar_name(was) in edited and stem(was) not in places
            if printable(now) != now:
                problem = f"{printable(now)} is not a UTF-8 name (rename it)"
            elif pair.split and not now.startswith(f"{pair.split}/"):
                problem = f"{now} has left its split (move it back into {pair.split}/)"
            elif pair.new_text and (has_anothers_name or pair.new_text in homeless):
                problem = (
                    f"{now} was {was}, and the text beside it may be another picture's (move each "
                    "text with its picture; if it is the right text, give the pair a new name)"
                )
            elif left_behind and not pair.seen_sidecar:
                problem = (
                    f"{now} was {was}, whose edited text stayed (move each text with its picture)"
                )
            else:
                continue
            self.doubts.append(Doubt(problem, [now, sidecar_name(now)], [pair]))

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


def template_of(receipt: Receipt) -> Template:
    return Template(receipt.notes.get("template", ""), receipt.notes["trigger"])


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
