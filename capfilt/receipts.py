"""Keeps a folder of results true to the current settings, however often work is cut short."""

import re
from collections.abc import Iterable
from typing import Any

from capfilt.storage import UNFINISHED, Location, for_each

Receipt = dict[str, Any]


class ResultFolder:
    """Results are written in parts. A part's id covers all that its bytes depend on, and the
    receipt under that id, written last, lists its files."""

    def __init__(self, folder: Location, receipts: Location, own_files: str) -> None:
        self.folder, self.receipts = folder, receipts
        self._own_files = re.compile(f"{own_files}|{re.escape(UNFINISHED)}.*")

    def finished(self, parts: Iterable[str]) -> dict[str, Receipt]:
        """The receipts of those parts whose files are all there."""
        recorded, present = self.receipts.names(), self.folder.names()
        found = [part for part in parts if f"{part}.json" in recorded]
        receipts = for_each(Location.read_json, [self.receipts / f"{part}.json" for part in found])
        return {
            part: receipt
            for part, receipt in zip(found, receipts, strict=True)
            if present.issuperset(receipt["files"])
        }

    def outdated(self, current: dict[str, Receipt]) -> list[Location]:
        """What does not belong to `current`, in an order that is safe to stop at any point of
        removing. Files that capfilt could not have written are never among them."""
        wanted = {name for receipt in current.values() for name in receipt["files"]}
        receipts = sorted(
            name for name in self.receipts.names() if name.split(".")[0] not in current
        )
        files = [name for name in self.folder.names() - wanted if self._own_files.fullmatch(name)]
        return [self.receipts / name for name in receipts] + [self.folder / name for name in files]

    def keep_only(self, current: dict[str, Receipt]) -> None:
        for location in self.outdated(current):
            location.remove()

    def fragment(self, part: str) -> Location:
        """A file of the part's own, which lives as long as its receipt."""
        return self.receipts / f"{part}.rows"

    def record(self, part: str, receipt: Receipt) -> Receipt:
        (self.receipts / f"{part}.json").write_json(receipt, indent=None)
        return receipt
