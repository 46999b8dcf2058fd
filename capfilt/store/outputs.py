"""A format's folder in RUN, and the receipts that say what capfilt wrote into it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from capfilt.io.storage import UNFINISHED, FileInfo, Location, for_each
from capfilt.readers.grouping import stem, suffix
from capfilt.store.run import Run
from capfilt.store.stamps import Depth, Stamp
from capfilt.store.work_files import WorkFiles, sealed, unsealed

# The id of the receipt for the files that cover all output shards: the card, and lists.
INDEX = "index"
# Raise this when the same decisions give other output, so that the next export writes it again.
REVISION = 1
RECEIPT_FILE = re.compile(rf"(\d{{5,}}-[0-9a-f]{{16}}|{INDEX})\.json")


@dataclass(frozen=True)
class Receipt:
    """What was written for one output shard in one format."""

    id: str
    """The output shard's number, and a hash of all that its bytes depend on."""
    files: dict[str, Stamp]
    pairs: int = 0
    samples: int = 0
    inputs: Mapping[str, Sequence[Any] | None] = field(default_factory=dict)
    """The stems of the shards that it was made from, each with the `Condition` that it was in."""
    notes: dict[str, Any] = field(default_factory=dict)
    """The writer's."""
    is_outdated: bool = False
    """Whether it has to be written again whatever its id, as after a person's edits."""
    split: str = ""
    """The subfolder that its files are in."""
    revision: int = 0

    @property
    def number(self) -> str:
        return self.id.partition("-")[0]


@dataclass(frozen=True)
class Contents:
    """An output folder, compared with its receipts."""

    receipts: dict[str, Receipt]
    """By id."""
    present: dict[str, FileInfo]
    """By path: all that is in the folder, and in the subfolders that a receipt names."""
    changed: dict[str, list[str]]
    """By a receipt's id: its files that are missing, or not as they were written."""
    unreadable: list[Location]
    """Receipts."""

    def whole(self, id: str) -> Receipt | None:
        receipt = self.receipts.get(id)
        return receipt if receipt and not (receipt.is_outdated or id in self.changed) else None

    @property
    def by_split(self) -> dict[str, list[Receipt]]:
        """The output shards' receipts, in order. An empty folder counts as one without splits."""
        shards = (receipt for id, receipt in self.receipts.items() if id != INDEX)
        in_order = sorted(shards, key=lambda receipt: (receipt.split, int(receipt.number)))
        return {k: list(v) for k, v in groupby(in_order, lambda r: r.split)} or {"": []}

    @property
    def listed(self) -> set[str]:
        return {name for receipt in self.receipts.values() for name in receipt.files}

    def without_receipt(self, claimed: set[str], suffixes: Collection[str]) -> list[str]:
        """The files that capfilt has claimed, and whose receipt is lost."""
        return having(self.present, claimed - {stem(name) for name in self.listed}, suffixes)


@dataclass(frozen=True)
class OutputFolder:
    folder: Location
    work_files: WorkFiles
    receipts_at: str
    """The folder of its receipts, within RUN/work."""

    @staticmethod
    def of(run: Run, format: str) -> "OutputFolder":
        return OutputFolder(run.root / format, run.files, f"receipts/{format}")

    def receipt_file(self, id: str) -> Location:
        return self.work_files.work / self.receipts_at / f"{id}.json"

    def ids(self) -> list[str]:
        matches = map(RECEIPT_FILE.fullmatch, self.work_files.names(self.receipts_at))
        return sorted(match[1] for match in matches if match)

    def receipt(self, id: str) -> Receipt | None:
        """None if it is missing or damaged."""
        return self.work_files.read(f"{self.receipts_at}/{id}.json", parse_receipt)

    def rows(self, id: str) -> list[str]:
        """The output shard's lines of the format's list. They are in the receipt's file, but too
        many to hold for all output shards at once."""
        text = self.work_files.read(f"{self.receipts_at}/{id}.json", lambda s: unsealed(s)["rows"])
        return text.split("\n") if text else []

    def record(self, receipt: Receipt, rows: Iterable[str] | None = None) -> None:
        """Without `rows`, the receipt keeps those that it has."""
        data = as_bytes(receipt, self.rows(receipt.id) if rows is None else rows)
        self.work_files.write(f"{self.receipts_at}/{receipt.id}.json", data)

    def forget(self, ids: Iterable[str]) -> None:
        for_each(Location.remove, [self.receipt_file(id) for id in ids])

    def listing(self, paths: Iterable[str]) -> dict[str, FileInfo]:
        """By path: all that is in the folder, and in the subfolders on the way to these paths."""
        present = self.folder.children()
        for below in subfolders(paths):
            if below in present and present[below].is_folder:
                present |= {f"{below}/{k}": v for k, v in (self.folder / below).children().items()}
        return present

    def look(self, depth: Depth = "sizes", beside: Iterable[str] = ()) -> Contents:
        """Compare the folder with its receipts. The subfolders of `beside` are listed too."""
        files = [self.receipt_file(id) for id in self.ids()]
        read = for_each(lambda file: self.receipt(file.name.removesuffix(".json")), files)
        receipts = {receipt.id: receipt for receipt in read if receipt}
        present = self.listing([*beside, *(name for r in receipts.values() for name in r.files)])
        changed = {
            id: [
                name for name, stamp in r.files.items() if not stamp.fits(present.get(name), depth)
            ]
            for id, r in receipts.items()
        }
        unreadable = [file for file, receipt in zip(files, read, strict=True) if not receipt]
        return Contents(receipts, present, {k: v for k, v in changed.items() if v}, unreadable)

    def restamp(self, contents: Contents) -> None:
        """Note the new time stamps of files that were touched but found whole, as after a copy."""
        for id, receipt in contents.receipts.items():
            if id not in contents.changed:
                files = {
                    name: stamp._replace(version=contents.present[name].version)
                    for name, stamp in receipt.files.items()
                }
                if files != receipt.files:
                    self.record(replace(receipt, files=files))

    def keep_receipts(self, ids: Collection[str]) -> None:
        """Remove all others, and what kills have left half written."""
        self.forget(id for id in self.ids() if id not in ids)
        for folder in (self.work_files.work / self.receipts_at, self.folder):
            for name in folder.names():
                if name.startswith(UNFINISHED):
                    (folder / name).remove()


def as_bytes(receipt: Receipt, rows: Iterable[str]) -> bytes:
    return sealed(vars(receipt) | {"rows": "\n".join(rows)})


def parse_receipt(stored: dict[str, Any]) -> Receipt:
    fields = unsealed(stored)
    del fields["rows"]
    return Receipt(**fields | {"files": {k: Stamp(*v) for k, v in fields["files"].items()}})


def having(names: Iterable[str], stems: Collection[str], suffixes: Collection[str]) -> list[str]:
    """Those of the names that have one of these stems and one of these suffixes."""
    return [name for name in names if stem(name) in stems and suffix(name) in suffixes]


def subfolders(paths: Iterable[str]) -> list[str]:
    """All folders on the way to these files, each before those within it."""
    last = {path.rpartition("/")[0] for path in paths} - {""}
    return sorted({*last, *subfolders(last)}) if last else []


def files_under(folder: Location) -> Iterator[str]:
    for name, info in folder.children().items():
        if info.is_folder:
            yield from (f"{name}/{inner}" for inner in files_under(info.location))
        else:
            yield name
