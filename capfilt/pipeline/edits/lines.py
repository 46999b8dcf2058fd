"""Says in lines of corrections.jsonl what a person has done to the pairs of RUN/folder."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from capfilt.errors import ShardError
from capfilt.io.tables import read_table
from capfilt.pipeline.edits.history import History
from capfilt.pipeline.edits.pairs import Pair, grouped
from capfilt.readers.grouping import stem
from capfilt.records import EDITED
from capfilt.rules.apply_corrections import is_spare_copy
from capfilt.rules.corrected import samples
from capfilt.rules.corrections import Correction, input_name
from capfilt.store.decisions import decisions_file
from capfilt.store.run import Run


def corrections_for(run: Run, pairs: Sequence[Pair], lines_seen: int) -> list[Correction]:
    """`lines_seen` is how many corrections there were when the folder was last looked at."""
    left = [pair.written.file for pair in pairs if pair.file != pair.written.file]
    vacated = {*map(stem, left), *map(base_name, left)}
    history, said = History(run, lines_seen), {}
    for of_picture in grouped(pairs, lambda pair: pair.sample).values():
        if lines := [*about_texts(of_picture, history), *about_names(of_picture, vacated)]:
            said[of_picture[0].sample] = lines
    copies = copies_of(run, {checksum for checksum, _, _ in said}) if said else {}
    result = []
    for (checksum, key, shard), lines in said.items():
        if len(keys := copies.get(checksum, Counter())) > 1 or keys[key] > 1:
            apart = input_name(shard) if keys[key] > 1 else None
            lines = [replace(line, key=key, only=True, shard=apart) for line in lines]
        result += lines
    return result


def about_texts(pairs: list[Pair], history: History) -> Iterator[Correction]:
    """The lines for one picture's edited texts and deleted pairs."""
    checksum, key, _ = pairs[0].sample
    if not any(pair.file for pair in pairs):
        yield Correction(checksum, "drop", key=key)
        return
    replaced = set()
    for pair in (pair for pair in pairs if pair.new_text or not pair.file):
        old, source = history.present_text(pair), pair.written.source
        if not (pair.file and (new := pair.new_text)):
            yield Correction(checksum, "drop", old, source=source, key=key)
            replaced.add(pair.old_text)
            continue
        if pair.stands_for_all:
            yield Correction(checksum, "write", new, key=key)
        else:  # The second of two equal texts has nothing left to replace.
            is_second = pair.old_text in replaced
            yield Correction(
                checksum,
                "edit",
                new,
                new if is_second else old,
                EDITED if is_second else source,
                key,
            )
        replaced.add(pair.old_text)
        yield from history.overruling(pair, old)
    # A line hits every text of its wording. An edit of a text into itself keeps just one of them.
    for pair in pairs:
        if pair.file and not pair.new_text and pair.old_text in replaced:
            text = pair.written.text
            yield Correction(checksum, "edit", text, text, pair.written.source, key)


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
