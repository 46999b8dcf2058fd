"""A folder of results, and the receipts that say what is in it and whether it is still whole."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal

from capfilt.io.damage import parsed
from capfilt.io.storage import UNFINISHED, FileInfo, Location, for_each
from capfilt.records import fingerprint
from capfilt.store.ownership import subfolders

Receipt = dict[str, Any]
# Compare sizes only; or also checksum the files that have been touched; or checksum every file.
Depth = Literal["sizes", "touched", "bytes"]

RECEIPT_FILE = re.compile(r"((?:\d{5,}|index)-[0-9a-f]{16})\.(json|rows)")


@dataclass(frozen=True)
class Contents:
    receipts: dict[str, Receipt]
    """By id."""
    damage: dict[str, list[Location]]
    """By id: the files that are missing or not as written, or the receipt if it is unreadable."""
    unlisted: set[str]
    """The names in the folder that no receipt lists."""

    def whole(self, ids: Iterable[str]) -> dict[str, Receipt]:
        return {i: self.receipts[i] for i in ids if i in self.receipts and i not in self.damage}

    @property
    def listed(self) -> set[str]:
        return {name for receipt in self.receipts.values() for name in receipt["files"]}


class ResultFolder:
    """Results are written in pieces, such as one shard's decisions. A piece's id covers all that
    its bytes depend on, and the receipt under that id, written last, lists its files."""

    def __init__(self, folder: Location, receipts: Location) -> None:
        self.folder, self.receipts = folder, receipts

    def fragment(self, id: str) -> Location:
        """A file of the piece's own, which lives as long as its receipt."""
        return self.receipts / f"{id}.rows"

    def locate(self, name: str) -> Location:
        return (self.receipts if name.endswith(".rows") else self.folder) / name

    def receipt(self, id: str) -> Receipt | None:
        return parsed(self.receipts / f"{id}.json", unsealed)

    def read_receipts(self, prefix: str = "") -> dict[str, Receipt | None]:
        """Those whose id starts with `prefix`. None stands for a damaged one."""
        listed = (name for name in self.receipts.names() if name.startswith(prefix))
        names = sorted(filter(RECEIPT_FILE.fullmatch, listed))
        files = [self.receipts / name for name in names if name.endswith(".json")]
        receipts = for_each(lambda file: parsed(file, unsealed), files)
        return {f.name.removesuffix(".json"): r for f, r in zip(files, receipts, strict=True)}

    def look(self, depth: Depth = "sizes") -> Contents:
        """Writes nothing, but to note that a touched file was found whole."""
        stored, files = self.read_receipts(), self.folder.children()
        receipts = {id: receipt for id, receipt in stored.items() if receipt}
        listed = [name for receipt in receipts.values() for name in receipt["files"]]
        for below in subfolders(listed):
            files |= {f"{below}/{k}": v for k, v in (self.folder / below).children().items()}
        present = files | self.receipts.children()
        damage = {id: [self.receipts / f"{id}.json"] for id in stored.keys() - receipts.keys()}
        for id, receipt in receipts.items():
            names = {*receipt["files"], *receipt.get("checksums", ())}
            faulty = [n for n in sorted(names) if not is_whole(n, present.get(n), receipt, depth)]
            if faulty:
                damage[id] = [self.locate(name) for name in faulty]
            elif depth == "touched" and "checksums" in receipt:
                versions = {name: present[name].version for name in names}
                if versions != receipt["versions"]:
                    self.record(id, receipt | {"versions": versions})
        return Contents(receipts, damage, set(files).difference(listed))

    def stamp(self, receipt: Receipt, checksums: dict[str, str]) -> Receipt:
        """With what `look` needs to check these files, as they now lie in their places."""
        infos = for_each(Location.info, [self.locate(name) for name in checksums])
        versions = {n: info.version for n, info in zip(checksums, infos, strict=True) if info}
        return receipt | {"checksums": checksums, "versions": versions}

    def record(self, id: str, receipt: Receipt) -> Receipt:
        sealed = receipt | {"seal": fingerprint(receipt)}
        (self.receipts / f"{id}.json").write_json(sealed, indent=None)
        return receipt

    def forget(self, *ids: str) -> None:
        for_each(Location.remove, [self.receipts / f"{id}.json" for id in ids])

    def tidy(self, ids: Iterable[str]) -> None:
        """Remove what kills have left, and the receipts and fragments of all pieces but these."""
        kept = set(ids)
        for folder in (self.receipts, self.folder):
            for name in sorted(folder.names()):
                own = RECEIPT_FILE.fullmatch(name) if folder is self.receipts else None
                if name.startswith(UNFINISHED) or (own and own[1] not in kept):
                    (folder / name).remove()


def unsealed(receipt: Receipt) -> Receipt | None:
    """Receipts of format versions 1 and 2 have no seal, checksums or versions."""
    seal = receipt.pop("seal", None)
    is_sound = seal == fingerprint(receipt) if seal or "checksums" in receipt else True
    return receipt if is_sound and isinstance(receipt["files"], list) else None


def is_whole(name: str, file: FileInfo | None, receipt: Receipt, depth: Depth) -> bool:
    if not file or "checksums" not in receipt:
        return bool(file)
    version = receipt["versions"].get(name, "")
    if depth == "sizes":
        return version.startswith(f"{file.size}:")
    if depth == "touched" and version == file.version:
        return True
    return file_checksum(file.location) == receipt["checksums"][name]


def stream_checksum(file: BinaryIO) -> str:
    return hashlib.file_digest(file, lambda: hashlib.blake2b(digest_size=16)).hexdigest()  # type: ignore[call-overload]


def file_checksum(location: Location) -> str:
    with location.open() as file:
        return stream_checksum(file)
