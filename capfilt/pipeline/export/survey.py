"""What the current selection and settings call for, and what each output folder holds."""

from collections import Counter
from typing import NamedTuple

from capfilt.io.storage import Location
from capfilt.pipeline.export.naming import kept_names
from capfilt.pipeline.export.packing import Pack, make_packs, place, text_slots
from capfilt.pipeline.select import Selected
from capfilt.readers import grouping
from capfilt.records import fingerprint
from capfilt.settings.exporting import Format
from capfilt.store.ownership import label
from capfilt.store.receipts import Depth, Receipt
from capfilt.store.state import RunDir

INDEX, STRAYS = "index-", "strays"


class OldPiece(NamedTuple):
    """Output that is not of the current selection, or is damaged."""

    format: Format
    id: str
    receipt: Receipt

    @property
    def inputs(self) -> list[str]:
        """The stems of the shards that it was made from."""
        return self.receipt["inputs"]

    @property
    def places(self) -> set[str]:
        """In a folder, its files' names may be wanted for the samples of any other shard."""
        names = self.receipt["files"] if self.format == "folder" else ()
        return {place(grouping.stem(name)) for name in names}


class Output:
    """One format's folder."""

    def __init__(self, run: RunDir, format: Format, packs: list[Pack], depth: Depth) -> None:
        self.results = run.output(format)
        self.contents = contents = self.results.look(depth)
        self.done = contents.whole(pack.id for pack in packs)
        self.pieces = {i: r for i, r in contents.receipts.items() if not i.startswith(INDEX)}
        self.indexes = {i: r for i, r in contents.receipts.items() if i.startswith(INDEX)}
        self.old = [OldPiece(format, i, r) for i, r in self.pieces.items() if i not in self.done]
        claimed = run.ledger.without_receipt(format, contents.unlisted, contents.listed)
        whole = self._whole_inputs()
        self.foreign = {name for name in claimed if "_" in name and label(format, name) in whole}
        """Named like a shard's samples, though its receipts list them all: the user's."""
        self.strays = sorted(claimed - self.foreign)
        """Shards' files whose receipt is lost. Any of the inputs may be in them."""
        if self.strays:
            receipt = {"files": self.strays, "inputs": [shard.stem for shard in run.shards]}
            self.old.append(OldPiece(format, STRAYS, receipt))

    def _whole_inputs(self) -> set[str]:
        """The input shards of which no receipt is missing. `--repack` gives a shard several."""
        found, counts = Counter[str](), dict[str, int]()
        for receipt in self.pieces.values():
            for stem in receipt["inputs"]:
                start, stop, is_last = receipt.get("spans", {}).get(stem, (0, 0, True))
                found[stem] += stop - start
                counts |= {stem: stop} if is_last else {}
        return {stem for stem, count in counts.items() if found[stem] == count}

    @property
    def covered(self) -> str:
        """What an index says that it covers, if it is of these pieces."""
        return fingerprint(sorted(self.pieces))

    @property
    def has_index(self) -> bool:
        covered = self.covered
        return any(own.get("covers", covered) == covered for own in self.indexes.values())

    @property
    def damaged_files(self) -> list[Location]:
        return sorted((f for files in self.contents.damage.values() for f in files), key=str)


class Survey:
    def __init__(self, run: RunDir, selection: list[Selected], depth: Depth = "sizes") -> None:
        settings = run.settings.exporting
        names = kept_names(run, selection) if settings.has_named_files else {}
        self.packs = make_packs(selection, settings, names)
        self.slots = text_slots(selection, settings)
        self.outputs = {f: Output(run, f, self.packs, depth) for f in settings.format}
        self.old = [piece for output in self.outputs.values() for piece in output.old]
        self.pending = [pack for pack in self.packs if self.lacking(pack)]

    def lacking(self, pack: Pack) -> list[Format]:
        return [format for format, output in self.outputs.items() if pack.id not in output.done]

    @property
    def is_current(self) -> bool:
        return not (self.pending or self.old)

    @property
    def pairs_written(self) -> int:
        receipts = next(iter(self.outputs.values())).done
        return sum(receipts[pack.id]["pairs"] for pack in self.packs if not self.lacking(pack))

    @property
    def pairs_outdated(self) -> int:
        """In the format that has the most."""
        outputs = self.outputs.values()
        return max(sum(piece.receipt.get("pairs", 0) for piece in own.old) for own in outputs)
