"""New results are written aside, and take the place of old ones only when they are whole."""

import logging
import os
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import BinaryIO

from capfilt.io.damage import parsed, report_damage
from capfilt.io.images import checksum
from capfilt.io.storage import Location, for_each
from capfilt.store.ownership import subfolders
from capfilt.store.receipts import Receipt, ResultFolder, file_checksum, stream_checksum

EDITABLE = (".txt", ".md")
LONGEST_NAME = 60  # In characters, of up to four bytes.

log = logging.getLogger("capfilt")


@dataclass(frozen=True)
class Checksummed(Location):
    """Notes each file's checksum as it is written, when its bytes are still on this machine."""

    checksums: dict[str, str] = field(default_factory=dict, compare=False)
    """By URL."""

    def __truediv__(self, name: str) -> "Checksummed":
        return Checksummed(super().__truediv__(name).url, self.checksums)

    @contextmanager
    def publish(self) -> Iterator[BinaryIO]:
        with super().publish() as file:
            yield file
            file.flush()
            with open(file.name, "rb") as written:
                self.checksums[self.url] = stream_checksum(written)


class Staging:
    """One result folder's. A swap is noted before it begins, so after a kill it can be finished."""

    def __init__(self, results: ResultFolder, work: Location) -> None:
        self.results, own = results, work / "staged" / results.folder.name
        self._checksums: dict[str, str] = {}
        self.staged = ResultFolder(
            Checksummed((own / "files").url, self._checksums),
            Checksummed((own / "receipts").url, self._checksums),
        )
        self._note = own / "swap.json"
        self._edited = work / "edited" / results.folder.name

    def stamp(self, id: str, receipt: Receipt) -> Receipt:
        """The receipt of a piece that has just been written to `staged`."""
        names = [*receipt["files"], self.staged.fragment(id).name]
        urls = {name: self.staged.locate(name).url for name in names}
        checksums = {n: self._checksums[url] for n, url in urls.items() if url in self._checksums}
        self._checksums.clear()
        return self.staged.stamp(receipt, checksums)

    def keep_only(self, ids: Iterable[str]) -> dict[str, Receipt]:
        """Returns those of these pieces that are staged and whole, and removes all else."""
        kept = self.staged.look("touched").whole(ids)
        self.staged.tidy(kept)
        wanted = {name for receipt in kept.values() for name in receipt["files"]}
        remove(self.staged.folder, set(files_under(self.staged.folder)) - wanted)
        return kept

    def swap(self, new: dict[str, Receipt], old: dict[str, Receipt]) -> None:
        edits = self._spare_edits(new.values(), old.values())
        new, edited = {id: with_edits(receipt, edits) for id, receipt in new.items()}, list(edits)
        gone = {id: receipt["files"] for id, receipt in old.items()}
        self._note.write_json([new, gone, edited], indent=None)
        self._move_in(new, gone, edited)
        self._note.remove()

    @property
    def is_mid_swap(self) -> bool:
        return bool(self._note.info())

    def finish_swap(self) -> None:
        """If one was cut short. Should its files have been damaged since, it is given up."""
        note = parsed(self._note, lambda note: (dict(note[0]), dict(note[1]), list(note[2])))
        if note and all(map(self._is_at_hand, note[0].values())):
            self._move_in(*note)
        if self.is_mid_swap:
            self._note.remove()

    def _is_at_hand(self, receipt: Receipt) -> bool:
        """Whether each of its files is whole, be it still staged or in its place."""
        for name, written in receipt["checksums"].items():
            staged, placed = self.staged.locate(name), self.results.locate(name)
            is_staged = staged.info() and name not in receipt.get("before_edits", ())
            file = staged if is_staged else placed
            if not file.info() or file_checksum(file) != written:
                return False
        return True

    def _move_in(
        self, new: dict[str, Receipt], gone: dict[str, list[str]], edited: list[str]
    ) -> None:
        def move(source: Location) -> None:
            with suppress(FileNotFoundError):  # It was moved before a kill.
                source.move_to(targets[source])

        for id in gone:
            self.results.forget(id)
        arriving = {name for receipt in new.values() for name in receipt["checksums"]}
        moving = sorted(arriving.difference(edited))
        targets = {self.staged.locate(name): self.results.locate(name) for name in moving}
        for_each(move, list(targets))
        remove(self.results.folder, {name for names in gone.values() for name in names} - arriving)
        for id, receipt in new.items():
            self.results.record(id, self.results.stamp(receipt, receipt["checksums"]))

    def _spare_edits(self, new: Iterable[Receipt], old: Collection[Receipt]) -> dict[str, str]:
        """For the edits that have not been `taken` in as corrections, such as a card's. The file
        stays, unless capfilt has something new to say in it. Then a copy is kept. Returns the
        checksums of those that stay."""
        fresh, written, staying = editable(new), editable(old), {}
        taken = {name: own["checksum"] for r in old for name, own in r.get("taken", {}).items()}
        for name, original in written.items():
            if not (file := self.results.folder / name).info():
                continue
            if checksum(data := file.read_bytes()) in (original, fresh.get(name), taken.get(name)):
                continue
            is_cut = name in fresh and (self.staged.folder / name).read_bytes().startswith(data)
            is_empty = not data.removeprefix(BOM_UTF8).strip()
            if is_cut or is_empty or b"\0" in data:
                report_damage(file)
            elif fresh.get(name) == original:
                log.warning("%s has been edited, and stays as it is", file)
                staying[name] = checksum(data)
                continue
            if not is_empty:
                (
                    copy := self._edited / f"{checksum(data)[:8]}-{file.name[-LONGEST_NAME:]}"
                ).write_bytes(data)
                log.warning("in case you edited %s, its last version is kept as %s", file, copy)
        return staying


def files_under(folder: Location) -> Iterator[str]:
    for name, info in folder.children().items():
        if info.is_folder:
            yield from (f"{name}/{own}" for own in files_under(info.location))
        else:
            yield name


def remove(folder: Location, names: Collection[str]) -> None:
    """Subfolders that this leaves empty go too."""
    for_each(Location.remove, [folder / name for name in sorted(names)])
    for subfolder in reversed(subfolders(names)) if folder.is_local else ():
        with suppress(OSError):
            os.rmdir((folder / subfolder).url)


def editable(receipts: Iterable[Receipt]) -> dict[str, str]:
    """Name -> the checksum of what capfilt wrote."""
    checksums = (own.get("checksums", {}) | own.get("before_edits", {}) for own in receipts)
    return {name: own[name] for own in checksums for name in own if name.endswith(EDITABLE)}


def with_edits(receipt: Receipt, edited: dict[str, str]) -> Receipt:
    written = receipt["checksums"]
    if not (own := {name: edited[name] for name in written if name in edited}):
        return receipt
    return receipt | {"checksums": written | own, "before_edits": {n: written[n] for n in own}}
