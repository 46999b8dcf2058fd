"""Takes in what a person has done in RUN/folder: edited texts, and renamed or deleted pictures.

capfilt's writes are atomic, so a file that differs from its receipt was changed by someone else.
What is certain becomes a line of corrections.jsonl. For anything else, the command stops.
"""

import logging
from dataclasses import replace
from posixpath import join

from capfilt.errors import UsageError
from capfilt.pipeline.edits.lines import corrections_for
from capfilt.pipeline.edits.metadata import examine_metadata
from capfilt.pipeline.edits.pairs import Doubt, Folder, Pair, grouped
from capfilt.readers.folder import METADATA
from capfilt.readers.grouping import stem
from capfilt.store.claims import Claims
from capfilt.store.corrections import CORRECTIONS, LAST_LOOK, add_corrections, read_corrections
from capfilt.store.outputs import INDEX, Contents, OutputFolder, Receipt
from capfilt.store.run import Run
from capfilt.store.staging import Staging, set_aside
from capfilt.store.stamps import Stamp, file_checksum
from capfilt.store.work_files import as_json
from capfilt.writers.folder import sidecar_name

DOUBTS_SHOWN = 5

log = logging.getLogger("capfilt")


class UnclearEdits(UsageError):
    """RUN/folder has a change whose meaning is not certain."""


def require_clear_edits(run: Run) -> None:
    """Raise what `take_in_edits` would, without changing anything."""
    Edits(run).require_certain()


def take_in_edits(run: Run, discard_unclear: bool = False) -> None:
    Staging(run, "folder").finish_swap()
    edits = Edits(run)
    if not discard_unclear:
        edits.require_certain()
    edits.record()


class Edits:
    def __init__(self, run: Run) -> None:
        self.run, self.store = run, OutputFolder.of(run, "folder")
        contents = self.store.look("touched") if self.store.ids() else Contents({}, {}, {}, [])
        self.last_look = run.files.read(LAST_LOOK, dict) or {"lines": 0, "users_files": []}
        self.folder = folder = Folder(self.store.folder, contents, self.last_look["users_files"])
        folder.examine()
        has_pictures = any(pair.file for pair in folder.pairs) or bool(folder.doubts)
        # To delete or move the whole folder drops nothing. It is then written anew.
        self.is_folder_gone = not (has_pictures or contents.listed & folder.present.keys())
        self.edited_lists = {
            join(split, METADATA): rows
            for split in contents.by_split
            if (rows := examine_metadata(folder, self.store, split)) is not None
        }
        """By path: each receipt's rows in a metadata.jsonl that has been edited."""
        if folder.pairs and not (has_pictures or self.is_folder_gone):
            problem = "all of its pictures are gone (to drop pictures, leave at least one)"
            folder.doubts.append(Doubt(problem, [], folder.pairs))

    @property
    def certain(self) -> list[Pair]:
        in_doubt = {pair for doubt in self.folder.doubts for pair in doubt.pairs}
        return [pair for pair in self.folder.pairs if pair not in in_doubt]

    def require_certain(self) -> None:
        if not (problems := list(dict.fromkeys(doubt.problem for doubt in self.folder.doubts))):
            return
        folder, more = self.store.folder, len(problems) - DOUBTS_SHOWN
        raise UnclearEdits(
            f"{folder} has changes whose meaning is not certain, so it stays as it is: "
            f"{'; '.join(problems[:DOUBTS_SHOWN])}{f'; and {more} more' if more > 0 else ''}. "
            "Settle or undo them; or move the whole folder away, to keep it as yours; or give "
            "`export` or `run` --discard-edits, which moves those files to "
            f"{self.run.work / 'edited'} and writes them again"
        )

    def record(self) -> None:
        """Add the corrections, and then make the receipts describe the folder as it now is. So an
        edit counts once, and can be undone while the file still has it."""
        run, contents = self.run, self.folder.contents
        if self.is_folder_gone:
            self.store.forget(contents.receipts)
        elif contents.changed:
            pairs = self.certain
            # A picture with a pair in doubt is not deleted for lack of that pair.
            unclear = {pair.sample for doubt in self.folder.doubts for pair in doubt.pairs}
            meant = [pair for pair in pairs if pair.file or pair.sample not in unclear]
            add_corrections(run.root, corrections_for(run, meant, self.last_look["lines"]))
            self.update_receipts([pair for pair in pairs if pair.file])
            self.report(meant)
        claims, discarded = Claims(run)["folder"], self.discarded
        others = (
            n for n in self.folder.other_pictures if stem(n) not in claims and n not in discarded
        )
        look = {"lines": len(read_corrections(run.root).lines), "users_files": list(others)}
        if look != self.last_look:
            run.files.write(LAST_LOOK, as_json(look))

    @property
    def discarded(self) -> set[str]:
        return {name for doubt in self.folder.doubts for name in doubt.files}

    def update_receipts(self, pairs: list[Pair]) -> None:
        contents, by_receipt = self.folder.contents, grouped(pairs, lambda pair: pair.receipt)
        # A deleted or moved pair's sidecar stays listed, so that the export removes it, unless it
        # lies beside a picture. Its name is no longer capfilt's.
        pictures = {stem(name) for name in (*self.folder.other_pictures, *(p.place for p in pairs))}
        orphans = {n for n in self.folder.present if n.endswith(".txt") and stem(n) not in pictures}
        claims, vacated = Claims(self.run), {stem(pair.written.file) for pair in self.folder.pairs}
        claims.settle("folder", (claims["folder"] - vacated) | {stem(pair.place) for pair in pairs})
        for id, receipt in contents.receipts.items():
            if id == INDEX or "pairs" not in receipt.notes:
                continue
            left = {name: stamp for name, stamp in receipt.files.items() if name in orphans}
            now = as_it_is(receipt, by_receipt.get(id, []), left)
            rows = self.edited_lists.get(join(receipt.split, METADATA), {}).get(id)
            if now != receipt or rows is not None:
                self.store.record(now, rows)
        if self.edited_lists:
            index, folder = contents.receipts[INDEX], self.store.folder
            read = {n: Stamp.of(folder / n, file_checksum(folder / n)) for n in self.edited_lists}
            self.store.record(replace(index, files=index.files | read, is_outdated=True))
        for name in sorted(self.discarded):
            set_aside(self.run, "folder", name)

    def report(self, pairs: list[Pair]) -> None:
        counts = {
            "edited texts": sum(bool(pair.file and pair.new_text) for pair in pairs),
            "renamed pictures": sum(pair.is_moved for pair in pairs),
            "deleted pictures": sum(not pair.file for pair in pairs),
        }
        if found := ", ".join(f"{count} {what}" for what, count in counts.items() if count):
            log.warning("took %s into %s", found, self.run.root / CORRECTIONS)
        for pair in pairs:
            name = sidecar_name(pair.file or "")
            if (
                pair.file
                and name in self.folder.changed
                and not (self.folder.read(name)[0] or "").strip()
            ):
                log.warning(
                    "%s is empty or gone, and is written again; to drop a pair, delete its picture",
                    self.store.folder / name,
                )
                break


def as_it_is(receipt: Receipt, pairs: list[Pair], files: dict[str, Stamp]) -> Receipt:
    """Return the receipt of these pairs under their present names and texts, and of the `files`."""
    described = []
    for pair in pairs:
        assert pair.file
        files[pair.file] = pair.picture
        files[sidecar_name(pair.file)] = pair.seen_sidecar or pair.sidecar
        described.append(
            list(pair.written._replace(file=pair.file, text=pair.new_text or pair.written.text))
        )
    now = replace(receipt, files=files, notes=receipt.notes | {"pairs": described})
    return replace(now, is_outdated=True) if now != receipt else receipt
