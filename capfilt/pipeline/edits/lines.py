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
from capfilt.records import EDITED, SYNTHETIC
from capfilt.rules.apply_corrections import Row, is_spare_copy
from capfilt.rules.columns import ORIGINAL
from capfilt.rules.corrected import samples
from capfilt.rules.corrections import Correction, input_name, wording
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
    decided = list(samples_of(run, {checksum for checksum, _, _ in said})) if said else []
    copies, originals = copies_among(decided), whole_captions(decided)
    result = []
    for (checksum, key, shard), lines in said.items():
        if len(keys := copies.get(checksum, Counter())) > 1 or keys[key] > 1:
            apart = input_name(shard) if keys[key] > 1 else None
            lines = [replace(line, key=key, only=True, shard=apart) for line in lines]
        for line in lines:
            original = originals.get((checksum, wording(line.replaces or line.text)))
            result.append(replace(line, original=original) if original else line)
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


def samples_of(run: Run, pictures: set[str]) -> Iterator[list[Row]]:
    """The rows of decisions of each sample that has one of these checksums."""
    for shard in run.shards:
        with suppress(ShardError, OSError):
            table = read_table(decisions_file(run, shard))[0]
            here = pictures.intersection(table["checksum"].unique().to_pylist())
            yield from samples(table, "checksum", list(here))


def copies_among(decided: list[list[Row]]) -> dict[str, Counter[str]]:
    """By checksum: in how many inputs the run has that picture under each key."""
    firsts = (rows[0] for rows in decided if not is_spare_copy(rows))
    copies: dict[str, Counter[str]] = {}
    for checksum, key, _ in {(r["checksum"], r["key"], input_name(r["shard"])) for r in firsts}:
        copies.setdefault(checksum, Counter())[key] += 1
    return copies


def whole_captions(decided: list[list[Row]]) -> dict[tuple[str, str], str | None]:
    """By checksum and wording: each caption as it was before it lost sentences."""
    captions = (row for rows in decided for row in rows if row["source"] == SYNTHETIC)
    return {(row["checksum"], wording(row["text"])): row.get(ORIGINAL) for row in captions}
