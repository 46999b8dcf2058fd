"""Says in lines of corrections.jsonl what a person has done to the pairs of RUN/folder."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import zip_longest

from capfilt.errors import ShardError
from capfilt.io.storage import Location
from capfilt.io.tables import read_table
from capfilt.pipeline.edits.pairs import Doubt, Pair, grouped
from capfilt.readers.folder import METADATA
from capfilt.readers.grouping import stem
from capfilt.records import EDITED
from capfilt.rules.apply_corrections import NetEffect, is_spare_copy
from capfilt.rules.corrected import samples
from capfilt.rules.corrections import Correction, Corrections, input_name, wording
from capfilt.rules.reasons import DROPPED
from capfilt.store.corrections import CORRECTIONS, LINES_SEEN, read_corrections
from capfilt.store.decisions import decisions_file
from capfilt.store.run import Run
from capfilt.writers.folder import sidecar_name


def doubts_about_deletions(pairs: Sequence[Pair]) -> Iterator[Doubt]:
    """`pairs` are those of which nothing else is in doubt."""
    if pairs and not any(pair.file for pair in pairs):
        problem = "all of its pictures are gone (to drop pictures, leave at least one)"
        yield Doubt(problem, [], list(pairs))
        return
    # A text is dropped by its wording, so one of two equal texts can't be dropped alone.
    staying = {
        (pair.sample, pair.new_text or pair.old_text): pair.file for pair in pairs if pair.file
    }
    for pair in pairs:
        if not pair.file and (twin := staying.get((pair.sample, pair.old_text))):
            problem = f"{pair.written.file} is deleted, but not {twin}, which is the same pair"
            yield Doubt(problem, [], [pair])


def corrections_for(run: Run, pairs: Sequence[Pair]) -> list[Correction]:
    left = [pair.written.file for pair in pairs if pair.file != pair.written.file]
    vacated = {*map(stem, left), *map(base_name, left)}
    said = {}
    for of_picture in grouped(pairs, lambda pair: pair.sample).values():
        if lines := [*about_texts(of_picture), *about_names(of_picture, vacated)]:
            said[of_picture[0]] = lines, of_picture
    if not said:
        return []
    history = History(run)
    copies = copies_of(run, {pair.written.checksum for pair in said})
    result = []
    for first, (lines, of_picture) in said.items():
        checksum, key, shard = first.sample
        lines = [*lines, *history.to_repeat(lines, of_picture)]
        if len(keys := copies.get(checksum, Counter())) > 1 or keys[key] > 1:
            apart = input_name(shard) if keys[key] > 1 else None
            lines = [replace(line, key=key, only=True, shard=apart) for line in lines]
        result += lines
    return result


def about_texts(pairs: list[Pair]) -> Iterator[Correction]:
    """Compare one picture's texts before and after, whichever of its sidecars they are in."""
    checksum, key, _ = pairs[0].sample
    if not (staying := [pair for pair in pairs if pair.file]):
        yield Correction(checksum, "drop", key=key)
        return
    if staying[0].stands_for_all:
        if text := staying[0].new_text:
            yield Correction(checksum, "write", text, key=key)
        return
    before = {pair.old_text: pair for pair in reversed(pairs)}
    after = {pair.new_text or pair.old_text: pair for pair in reversed(staying)}
    gone = [pair for pair in pairs if pair.old_text not in after and before[pair.old_text] is pair]
    new = [text for text in reversed(after) if text not in before]
    # A new text replaces the one that was in its own sidecar, if that is gone.
    edits: list[tuple[Pair | None, str | None]] = [(after[t], t) for t in new if after[t] in gone]
    rest = [pair for pair in gone if not any(pair is edited for edited, _ in edits)]
    for old, text in [*edits, *zip_longest(rest, (t for t in new if after[t] not in gone))]:
        if old and text:
            yield Correction(checksum, "edit", text, old.written.text, old.written.source, key)
        elif old:
            yield Correction(checksum, "drop", old.written.text, source=old.written.source, key=key)
        else:  # An edit that replaces only itself adds a text.
            yield Correction(checksum, "edit", text, text, EDITED, key)


def about_names(pairs: list[Pair], vacated: set[str]) -> Iterator[Correction]:
    """Note a picture's names if they have changed, or if the export would change them. Once `a` is
    deleted or renamed, `a_2` would move up to take its name, and `a` would seem to be back."""
    first, files = pairs[0].written, tuple(pair.file for pair in pairs if pair.file)
    is_renamed = files != tuple(pair.written.file for pair in pairs[: len(files)])
    is_natural = stem(first.file).endswith((first.id, posixpath.basename(stem(first.key))))
    would_move_up = not is_natural and base_name(first.file) in vacated
    if files and (is_renamed or would_move_up):
        yield Correction(first.checksum, "rename", key=first.key, only=True, names=files)


def base_name(file: str) -> str:
    """The name without its suffix, and without the `_2` that tells it from another."""
    return re.sub(r"_\d+$", "", stem(file))


def copies_of(run: Run, pictures: set[str]) -> dict[str, Counter[str]]:
    """By checksum: in how many inputs the run has that picture under each key."""
    found = set()
    for shard in run.shards:
        with suppress(ShardError, OSError):
            table = read_table(decisions_file(run, shard))[0]
            here = pictures.intersection(table["checksum"].unique().to_pylist())
            for rows in samples(table, "checksum", list(here)):
                if not is_spare_copy(rows):
                    found.add((rows[0]["checksum"], rows[0]["key"], input_name(shard.name)))
    copies: dict[str, Counter[str]] = {}
    for checksum, key, _ in found:
        copies.setdefault(checksum, Counter())[key] += 1
    return copies


class History:
    """Keeps a text that was edited in the folder from beating what a person said after that.

    Its line comes last in the file, and later lines win. So the later word is said again.
    """

    def __init__(self, run: Run) -> None:
        self.folder, self.corrections = run.root / "folder", read_corrections(run.root)
        unseen = self.corrections.lines[run.files.read(LINES_SEEN, int) or 0 :]
        self.unseen = Corrections(unseen)
        # A line without a time is no later than the next one that has one, or than the file.
        self.said_by: dict[int, float] = {}
        latest = modified(run.root / CORRECTIONS) or float("inf")
        for line in reversed(unseen):
            if line.time:
                latest = min(latest, datetime.fromisoformat(line.time).timestamp())
            self.said_by[id(line)] = latest

    def to_repeat(self, lines: list[Correction], pairs: list[Pair]) -> Iterator[Correction]:
        if not (edits := [line for line in lines if line.action in ("edit", "write")]):
            return
        files = (
            sidecar_name(pair.file) if pair.seen_sidecar else METADATA
            for pair in pairs
            if pair.file and pair.new_text
        )
        edited_at = max((modified(self.folder / name) for name in files), default=0)
        for line in self.unseen.of(*pairs[0].sample):
            if line.action != "rename" and self.said_by[id(line)] >= edited_at:
                yield line
        # To edit a text does not take back a drop, whichever came first.
        standing = NetEffect(self.corrections.of(*pairs[0].sample))
        for edit in edits:
            if standing.dropped.get(wording(edit.replaces or pairs[0].written.text)) == DROPPED:
                yield Correction(edit.checksum, "drop", edit.text, key=edit.key)
        if standing.picture == "drop":
            yield Correction(edits[0].checksum, "drop", key=edits[0].key)


def modified(file: Location) -> float:
    """When it was last changed, or 0 if that is not known."""
    with suppress(OSError):
        return os.path.getmtime(file.url) if file.is_local else 0
    return 0
