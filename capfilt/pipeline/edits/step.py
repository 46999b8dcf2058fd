"""Takes in what a person has done in RUN/folder: edited texts, and renamed or deleted pictures.

capfilt's writes are atomic, so a file that differs from its receipt was changed by someone else.
What is certain becomes a line of corrections.jsonl. For anything else, the command stops.
"""

import logging
from dataclasses import replace

from capfilt.errors import UsageError
from capfilt.pipeline.edits.lines import corrections_for, doubts_about_deletions
from capfilt.pipeline.edits.metadata import examine_metadata
from capfilt.pipeline.edits.pairs import Folder, Pair, grouped
from capfilt.readers.folder import METADATA
from capfilt.store.corrections import CORRECTIONS, LINES_SEEN, add_corrections, read_corrections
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
        self.folder = folder = Folder(self.store.folder, contents)
        # To delete or move the whole folder drops nothing. It is then written anew.
        self.is_folder_gone = not contents.listed & contents.present.keys()
        self.rows: dict[str, list[str]] | None = None
        if contents.changed and not self.is_folder_gone:
            folder.examine()
            self.rows = examine_metadata(folder, self.store)
            if not any(doubt.pairs for doubt in folder.doubts) or any(p.file for p in self.certain):
                folder.doubts += doubts_about_deletions(self.certain)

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
            lines = corrections_for(run, [p for p in pairs if p.file or p.sample not in unclear])
            add_corrections(run.root, lines)
            self.update_receipts([pair for pair in pairs if pair.file])
            self.report(pairs)
        if (count := len(read_corrections(run.root).lines)) != (
            run.files.read(LINES_SEEN, int) or 0
        ):
            run.files.write(LINES_SEEN, as_json(count))

    def update_receipts(self, pairs: list[Pair]) -> None:
        contents, by_receipt = self.folder.contents, grouped(pairs, lambda pair: pair.receipt)
        discarded = {name for doubt in self.folder.doubts for name in doubt.files}
        in_use = {
            name for pair in pairs if pair.file for name in (pair.file, sidecar_name(pair.file))
        }
        for id, receipt in contents.receipts.items():
            if id == INDEX:
                continue
            # What is left of a deleted or moved pair stays listed, so that the export removes it.
            left = (
                name for name in receipt.files if name in contents.present and name not in in_use
            )
            now = as_it_is(receipt, by_receipt.get(id, []), {n: receipt.files[n] for n in left})
            if now != receipt or self.rows:
                self.store.record(now, self.rows[id] if self.rows else None)
        if self.rows is not None:
            index, file = contents.receipts[INDEX], self.store.folder / METADATA
            files = index.files | {METADATA: Stamp.of(file, file_checksum(file))}
            self.store.record(replace(index, files=files, is_outdated=True))
        for name in sorted(discarded):
            set_aside(self.run, "folder", name)

    def report(self, pairs: list[Pair]) -> None:
        counts = {
            "edited texts": sum(bool(pair.file and pair.new_text) for pair in pairs),
            "renamed pictures": sum(pair.file not in (None, pair.written.file) for pair in pairs),
            "deleted pictures": sum(not pair.file for pair in pairs),
        }
        if found := ", ".join(f"{count} {what}" for what, count in counts.items() if count):
            log.warning("took %s into %s", found, self.run.root / CORRECTIONS)
        for pair in pairs:
            name = sidecar_name(pair.file or "")
            if (
                pair.file
                and self.folder.has_changed(name)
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
