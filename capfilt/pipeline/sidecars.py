"""Takes in the sidecars that a person has edited in RUN/folder, as corrections."""

import json
import logging
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from capfilt.errors import UsageError
from capfilt.io import locks
from capfilt.io.damage import UNREADABLE
from capfilt.io.images import checksum
from capfilt.io.storage import Location
from capfilt.io.tables import read_table
from capfilt.rules.corrected import samples
from capfilt.rules.wishes import Row
from capfilt.store.corrections import CORRECTIONS, Correction, add_corrections, wording
from capfilt.store.ownership import CARD
from capfilt.store.receipts import Receipt, ResultFolder, file_checksum
from capfilt.store.staging import Staging
from capfilt.store.state import RunDir
from capfilt.writers.folder import sidecar_name
from capfilt.writers.trigger import without_trigger

log = logging.getLogger("capfilt")


class Sidecar(NamedTuple):
    file: Location
    name: str
    row: dict[str, Any]
    """Of metadata.jsonl: what was written."""
    picture: str | None
    """Its checksum in the input. Format versions 1 to 3 did not note it, nor the trigger."""
    trigger: str | None


def take_in_sidecars(run: RunDir, decided: dict[str, Receipt]) -> None:
    """A receipt notes what has been `taken` from its sidecars. So an edit counts once, and can be
    undone while the file still has it."""
    output, intake = run.output("folder"), Intake(run, decided)
    Staging(output, run.work).finish_swap()
    if not output.receipts.names():
        return
    contents, edits = output.look("touched"), []
    taken = {id: dict(receipt.get("taken", {})) for id, receipt in contents.receipts.items()}
    for id, receipt in contents.receipts.items():
        for sidecar in suspects(output, id, receipt, contents.damage.get(id, [])):
            data, before = sidecar.file.read_bytes(), taken[id].get(sidecar.name, {})
            if before.get("checksum") == checksum(data):
                continue
            if edit := intake.understand(sidecar, data, before.get("text")):
                taken[id][sidecar.name] = {"checksum": checksum(data), "text": edit.text}
                edits += [edit] if edit.text != edit.replaces else []
    # A text may have been moved to another sidecar. It must leave its old place first.
    new_texts = {edit.text for edit in edits}
    edits.sort(key=lambda edit: edit.replaces not in new_texts)
    add_corrections(run.root, apart_from_copies(edits))
    for id, receipt in contents.receipts.items():
        if taken[id] != receipt.get("taken", {}):
            output.record(id, receipt | {"taken": taken[id]})
    if edits:
        log.warning("took %d edited sidecars into %s", len(edits), run.root / CORRECTIONS)
    sidecars = (f for files in contents.damage.values() for f in files if f.name.endswith(".txt"))
    if gone := next((file for file in sidecars if is_empty_or_gone(file)), None):
        log.warning("emptying or deleting %s drops nothing; `capfilt review` can do that", gone)


def take_in_unless_busy(root: Location) -> None:
    """For a command that takes no lock of its own. One that holds the run will do this itself."""
    if (root / "work/exported/folder").names():
        with suppress(UsageError, PermissionError), locks.whole_run(root):
            run = RunDir.existing(root)
            take_in_sidecars(run, run.decisions.look().receipts)


def is_empty_or_gone(file: Location) -> bool:
    return not (file.info() and file.read_bytes().removeprefix(BOM_UTF8).strip())


def suspects(
    output: ResultFolder, id: str, receipt: Receipt, changed: list[Location]
) -> Iterator[Sidecar]:
    """One output shard's sidecars that may not be as they were written."""
    names = {*receipt.get("before_edits", ()), *receipt.get("taken", ())}
    if "checksums" not in receipt:  # Format versions 1 and 2.
        names.update(receipt["files"])
    files = {*changed, *(output.folder / name for name in names)}
    if not files or output.fragment(id) in files:
        return
    try:
        rows = [json.loads(line) for line in output.fragment(id).read_bytes().splitlines()]
        names_in_order = [sidecar_name(row["file_name"]) for row in rows]
    except UNREADABLE:
        return  # The export keeps a copy of what it can't account for.
    pictures = receipt.get("pictures") or [None] * len(rows)
    for name, row, picture in zip(names_in_order, rows, pictures, strict=False):
        if (file := output.folder / name) in files and file.info():
            yield Sidecar(file, name, row, picture, receipt.get("trigger"))


class Intake:
    def __init__(self, run: RunDir, decided: dict[str, Receipt]) -> None:
        self.run, stems = run, {id.partition("-")[0]: own for id, own in decided.items()}
        self._files = {s.name: stems[s.stem]["files"][0] for s in run.shards if s.stem in stems}
        self._table = lru_cache(1)(lambda name: read_table(run.decisions.folder / name)[0])

    @cached_property
    def trigger_on_card(self) -> str:
        """The settings may have changed since the export."""
        with suppress(*UNREADABLE):
            card = (self.run.output("folder").folder / CARD).read_bytes()
            return str(json.loads(re.findall(rb'"trigger": (".*")', card)[-1]))
        return self.run.settings.exporting.trigger

    def understand(self, sidecar: Sidecar, data: bytes, taken: str | None) -> Correction | None:
        """The edit that turns what was written, or `taken` in since, into `data`."""
        written, rows = wording(sidecar.row["text"]), self.decisions_on(sidecar)
        texts = [wording(row["text"]) for row in rows if row["text"]]
        trigger = self.trigger_on_card if sidecar.trigger is None else sidecar.trigger
        text = without_trigger(typed(sidecar, data), trigger)
        if not text or not (picture := sidecar.picture or picture_of(sidecar, rows)):
            return None
        bare = without_trigger(written, trigger)
        # The text may have begun with the trigger before capfilt came to it.
        old = next((own for own in texts if written in (own, f"{trigger}, {own}")), bare)
        if text == bare:
            text = old
        row = sidecar.row
        return Correction(picture, "edit", text, taken or old, row["source"], row["key"])

    def decisions_on(self, sidecar: Sidecar) -> list[Row]:
        """Keys may repeat in a tar, and positions shift in a folder."""
        if not (name := self._files.get(sidecar.row["shard"])):
            return []
        found = samples(self._table(name), "key", [sidecar.row["key"]])
        return min(found, key=lambda own: own[0]["position"] != sidecar.row["position"], default=[])


def typed(sidecar: Sidecar, data: bytes) -> str:
    """What a person has left in the file; nothing if it looks damaged, or can't be read."""
    written = wording(sidecar.row["text"]).encode()
    ends_within_a_word = written.startswith(data) and re.fullmatch(
        rb"[\w\x80-\xff]{2}", written[len(data) - 1 : len(data) + 1]
    )
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        if not written.startswith(data):
            log.warning("%s can't be taken in as a correction; save it as UTF-8", sidecar.file)
        return ""
    return "" if ends_within_a_word or "\0" in text else wording(text)


def picture_of(sidecar: Sidecar, rows: list[Row]) -> str | None:
    """A picture that has left the input is known by its copy, which mostly has the same bytes."""
    copy = sidecar.file.parent / sidecar.row["file_name"]
    return rows[0]["checksum"] if rows else file_checksum(copy) if copy.info() else None


def apart_from_copies(edits: list[Correction]) -> Iterator[Correction]:
    """Copies of a picture share their corrections. But where the sidecars of several have been
    edited, each is to have its own text only."""
    by_picture: dict[str, list[Correction]] = {}
    for edit in edits:
        earlier = by_picture.setdefault(edit.checksum, [])
        if all(other.key != edit.key for other in earlier):
            yield from (Correction(edit.checksum, "undo", e.text, key=edit.key) for e in earlier)
        earlier.append(edit)
        yield edit
