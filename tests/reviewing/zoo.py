"""A run of three tars whose texts and fates are known, made with models that take no time.

Samples 00 to 29 have a web text and three candidates, of which the last is the best. `twin` is a
copy of 01 in another tar, and the last tar has a copy of 02 under the same key. `tiny` is too
small, and both texts of `linked` lose a part.
"""

import capfilt
from tests import helpers

ANIMALS = ("cat", "dog", "catfish")
CANDIDATES = ["pet", "a pet", "a pet on a mat"]
LINKED = "a bird https://example.com/b"
SENTENCES = ["A small bird sits there.", "The wrong sky is red.", "The tall tree has green leaves."]


class Captioner:
    name = "zoo"

    def caption(self, images):
        return [[" ".join(SENTENCES)] if i.width == 50 else CANDIDATES for i in images]


class Filter:
    name = "zoo"

    def score(self, images, texts):
        return [[0.1 if "wrong" in t else 0.5 + len(t) / 100 for t in own] for own in texts]


def web_text(number):
    return "a wrong zebra" if number == 3 else f"my {ANIMALS[number % 3]}, photo {number}"


def members(key, picture, text):
    return [(f"{key}.jpg", picture), (f"{key}.txt", text)]


def make_run(folder):
    numbered = [members(f"{n:02d}", helpers.jpeg(n), web_text(n)) for n in range(30)]
    odd = [
        members("twin", helpers.jpeg(1), web_text(1)),
        numbered[2],
        members("tiny", helpers.encode(helpers.picture(40, (8, 8))), "a small one"),
        members("linked", helpers.encode(helpers.picture(41, (50, 30))), LINKED),
    ]
    for number, samples in enumerate([numbered[:15], numbered[15:], odd]):
        helpers.write_tar(folder / f"data/{number}.tar", [m for one in samples for m in one])
    models = {"captioner": Captioner(), "filter": Filter(), "best_captions": 1}
    capfilt.run(folder / "data", folder / "run", min_side=10, clean_text=True, **models)
    (folder / "run/report.html").unlink()  # Or every selection would bring it up to date.
    return folder / "run"


def written(run):
    """Each output sample's texts, after an export. The second 02 is `02 again`."""
    capfilt.export(run)
    texts = {}
    for one in helpers.tar_samples(run / "webdataset"):
        is_again = (one["json"]["key"], one["json"]["shard"]) == ("02", "2.tar")
        key = "02 again" if is_again else one["json"]["key"]
        texts.setdefault(key, []).append(one["txt"].decode())
    return texts
