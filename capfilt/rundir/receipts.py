"""Keeps a folder of results true to the current settings, however often work is cut short."""

import re
from collections.abc import Container, Iterable
from typing import Any

from capfilt.io.storage import UNFINISHED, Location, for_each

Receipt = dict[str, Any]


class ResultFolder:
    """Results are written in pieces, such as one shard's decisions. A piece's id covers all that
    its bytes depend on, and the receipt under that id, written last, lists its files."""

    def __init__(self, folder: Location, receipts: Location, own_files: str) -> None:
        self.folder, self.receipts = folder, receipts
        self._own_files = re.compile(f"{own_files}|{re.escape(UNFINISHED)}.*")

    def finished(self, ids: Iterable[str]) -> dict[str, Receipt]:
        """The receipts of those pieces whose files are all there."""
        recorded, present = self.receipts.names(), self.folder.names()
        found = [id for id in ids if f"{id}.json" in recorded]
        receipts = for_each(Location.read_json, [self.receipts / f"{id}.json" for id in found])
        return {
            id: receipt
            for id, receipt in zip(found, receipts, strict=True)
            if present.issuperset(receipt["files"])
        }

    def others(self, ids: Container[str]) -> list[Receipt]:
        """The receipts of all pieces but these."""
        names = (name for name in self._receipt_files_except(ids) if name.endswith(".json"))
        return for_each(Location.read_json, [self.receipts / name for name in names])

    def keep_only(self, current: dict[str, Receipt]) -> None:
        """Receipts go before their files, so that it is safe to be stopped at any point."""
        for name in self._receipt_files_except(current):
            (self.receipts / name).remove()
        wanted = {name for receipt in current.values() for name in receipt["files"]}
        for name in sorted(self.folder.names() - wanted):
            if self._own_files.fullmatch(name):
                (self.folder / name).remove()

    def _receipt_files_except(self, ids: Container[str]) -> list[str]:
        return sorted(name for name in self.receipts.names() if name.split(".")[0] not in ids)

    def fragment(self, id: str) -> Location:
        """A file of the piece's own, which lives as long as its receipt."""
        return self.receipts / f"{id}.rows"

    def record(self, id: str, receipt: Receipt) -> Receipt:
        (self.receipts / f"{id}.json").write_json(receipt, indent=None)
        return receipt
