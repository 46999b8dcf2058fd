"""Hides edited copies of photos among other pictures, and counts how many are found.

    python -m benchmarks.copies PHOTOS OTHERS... [--limit N] [--sheet MERGED.jpg]

Each photo gets one copy of each kind in edits.py. Each kind is looked for by itself, so that no
copy is found by way of another. Pictures that share a template are searched apart. pHash needs
`pip install imagehash`.
"""

import argparse
from itertools import islice
from random import Random

import imagehash
import numpy as np
import pyarrow as pa
from PIL import Image

from benchmarks.edits import EDITS, jpeg
from benchmarks.lookalikes import LOOKALIKES
from capfilt.copies.descriptor import describe, opened
from capfilt.copies.groups import grouped
from capfilt.copies.search import Originals, find_pairs
from capfilt.io.images import checksum, decode
from capfilt.readers.reading import open_dataset, read_dataset
from capfilt.settings.copies import LEAST_LIKENESS
from capfilt.settings.reading import InputSettings

PHASH_BITS = 8
EACH_TEMPLATE = 40
READING = InputSettings(text_field="none")


def files_of(inputs):
    return (s.image for s in read_dataset(open_dataset(inputs, READING), READING) if s.image)


def table_of(files):
    def row(data):
        image, name = decode(data), checksum(data)
        phash = np.packbits(imagehash.phash(image).hash).view(np.int64)[0]
        return {"shard": "", "key": name, "checksum": name, "phash": phash} | describe(image)

    return pa.Table.from_pylist([row(data) for data in files])


def families(pairs, least, table):
    """Name each picture's group. A picture that is in none is named by its checksum."""
    groups = grouped(pairs, least).to_pydict()
    family = dict(zip(groups["checksum"], groups["family"], strict=True))
    return np.array([family.get(name, name) for name in table["checksum"].to_pylist()], object)


def bits_apart(hashes, others):
    return np.bitwise_count((hashes ^ others).view(np.uint64))


def found(photos, copies, others):
    """The shares found: at each strictness, by --exclude-like, and by pHash."""
    pairs = find_pairs([others, photos, copies])
    hits = [
        families(pairs, least, photos) == families(pairs, least, copies)
        for least in LEAST_LIKENESS.values()
    ]
    matches = Originals([others, photos]).matches(copies).to_pylist()
    least = LEAST_LIKENESS["normal"]
    matched = {(m["checksum"], m["matched_checksum"]) for m in matches if m["likeness"] >= least}
    true = zip(copies["checksum"].to_pylist(), photos["checksum"].to_pylist(), strict=True)
    hits.append([pair in matched for pair in true])
    hits.append(bits_apart(np.array(photos["phash"]), np.array(copies["phash"])) <= PHASH_BITS)
    return [f"{np.mean(found):.1%}" for found in hits]


def merged(table):
    """The pairs of different files that are taken for copies: at each strictness, and by pHash."""
    pairs, names = find_pairs([table]), table["checksum"].to_numpy()

    def pairs_where(values, are_close):
        close = (np.flatnonzero(are_close(value, values[:i])) for i, value in enumerate(values))
        return [(i, j) for i, earlier in enumerate(close) for j in earlier if names[i] != names[j]]

    numbered = (
        np.unique(families(pairs, least, table).astype(str), return_inverse=True)[1]
        for least in LEAST_LIKENESS.values()
    )
    by_hash = pairs_where(np.array(table["phash"]), lambda a, b: bits_apart(a, b) <= PHASH_BITS)
    return [pairs_where(groups, np.equal) for groups in numbered], by_hash


def draw_sheet(table, pairs, path):
    sheet = Image.new("RGB", (6 * 210, 105 * (len(pairs) // 6 + 1)), "white")
    for place, pair in enumerate(pairs):
        for side, row in enumerate(pair):
            picture = opened(table["thumbnail"][row].as_py())
            sheet.paste(picture, (place % 6 * 210 + 98 * side, place // 6 * 105))
    sheet.save(path)


def show(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("others", nargs="+")
    parser.add_argument("--limit", type=int, help="the most pictures read from each")
    parser.add_argument("--sheet", help="a picture to write, of the pairs merged at `loose`")
    arguments, random = parser.parse_args(), Random(0)
    files = list(islice(files_of(arguments.photos), arguments.limit))
    photos, others = table_of(files), table_of(islice(files_of(arguments.others), arguments.limit))
    templated = table_of(jpeg(draw(random)) for draw in LOOKALIKES for _ in range(EACH_TEMPLATE))
    show(f"{len(photos)} photos among {len(others)}", *LEAST_LIKENESS, "--exclude-like", "pHash")
    show(*["---"] * 6)
    for name, edit in EDITS.items():
        copies = table_of(jpeg(edit(decode(data), random)) for data in files)
        show(name, *found(photos, copies, others))
    unedited = pa.concat_tables([others, photos])
    for name, table in ("templates", templated), ("photos", unedited):
        ours, by_hash = merged(table)
        show(f"pairs merged among {len(table)} {name}", *map(len, ours), "", len(by_hash))
    if arguments.sheet:
        draw_sheet(unedited, ours[-1], arguments.sheet)


if __name__ == "__main__":
    main()
