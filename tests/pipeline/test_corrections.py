"""RUN/corrections.jsonl, from the file to every format."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import capfilt
from capfilt import UsageError
from capfilt.io import locks
from capfilt.io.images import checksum
from capfilt.io.storage import Location
from capfilt.rules.corrections import Correction
from capfilt.store.corrections import add_corrections, read_corrections
from tests import helpers
from tests.helpers import ROOT, decisions, jpeg, results, snapshot, tar_samples, text, write
from tests.own_models import INSTANT

FORMATS = ["webdataset", "parquet", "folder", "blip-json", "datacomp"]
ALL = INSTANT | {"threshold": 0, "format": FORMATS}
VERSION_1 = (ROOT / "tests/stored/corrections-v1.jsonl").read_bytes()


class Shapes:
    name = "shapes"

    def caption(self, images):
        return ["a red and blue square"] * len(images)


def line(seed, action, *texts, **more):
    return Correction(checksum(jpeg(seed)), action, *texts, **more)


def correct(run, *lines):
    add_corrections(Location.of(run), lines)


def kept(run, seed):
    rows = (r for r in decisions(run) if r["kept"] and r["checksum"] == checksum(jpeg(seed)))
    return [row["text"] for row in rows]


@pytest.mark.parametrize(
    "data",
    [
        VERSION_1,
        b"\xef\xbb\xbf" + VERSION_1.replace(b"\n", b"\r\n").rstrip(),
        b"\n" + VERSION_1.replace(b"\n", b" \n\t\n"),
        VERSION_1.partition(b"\n")[2],
    ],
)
def test_version_1_reads_the_same_from_any_editor(run, data):
    write(run / "corrections.jsonl", data)
    correct(run, added := line(1, "write", "two\u2028lines\n🙂"))
    assert read_corrections(Location.of(run)).lines == [
        Correction("a" * 32, "edit", "a café", "a cafe", "web", "a.jpg"),
        Correction("b" * 32, "drop"),
        Correction("b" * 32, "undo"),
        added,
    ]
    assert (run / "corrections.jsonl").read_bytes().startswith(data)


def test_version_2(run):
    write(run / "corrections.jsonl", (ROOT / "tests/stored/corrections-v2.jsonl").read_bytes())
    corrections = read_corrections(Location.of(run))
    edit, rename, drop, undone = corrections.lines
    assert (undone.original, corrections.of(undone.checksum)) == ("A dog. It flies.", [])
    assert edit == Correction("a" * 32, "edit", "mine", "a dog", "web", "a.jpg", True, "photos")
    assert rename.names == ("20_dog/b.jpg", "20_dog/b_2.jpg")
    assert (drop.action, drop.time) == ("drop", "2026-12-30T10:00:00+00:00")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"checksum": "SUM", "action": "rename", "names": "a.jpg"}', "must be a list"),
        (b'{"checksum": "SUM", "action": "rename", "names": [null]}', "in quotes"),
        (b'{"checksum": "SUM", "action": "drop", "only": true}', 'needs a "key"'),
        (b'{"checksum": "SUM", "action": "drop", "time": "today"}', "isoformat"),
        (b'{"checksum": "SUM", "action": "drop"', "not JSON"),
        (b'{"checksum": "SUM", "action": "delete"}', "must be one of drop"),
        (b'{"checksum": "SUM", "action": "drop", "txt": "a"}', '"txt" is none of'),
        (b'{"checksum": "SUM", "action": "drop", "text": " "}', "not empty"),
        (b'{"checksum": "SUM", "action": "edit", "text": "a"}', 'needs "replaces"'),
        (b'{"checksum": "SUM", "action": "write", "text": 1}', "in quotes"),
        (b'{"checksum": "SUM", "action": "write", "text": "caf\xe9"}', "UTF-8"),
        (b'{"key": "a.jpg", "action": "drop"}', "32 hex digits"),
        (b'{"format_version": 3}', "upgrade"),
        (b"[]", "one JSON object"),
    ],
)
def test_a_bad_line_is_named(run, bad, cause):
    file = write(run / "corrections.jsonl", data := VERSION_1 + bad.replace(b"SUM", b"a" * 32))
    with pytest.raises(UsageError, match=f"line 5: .*{cause}"):
        correct(run, line(1, "drop"))
    assert file.read_bytes() == data


def test_many_can_add_while_a_command_holds_the_run(run):
    lines = [line(1, "write", f"{number}") for number in range(20)]
    with locks.whole_run(Location.of(run)), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda own: correct(run, own), lines))
    assert set(read_corrections(Location.of(run)).lines) == set(lines)


def test_a_run_in_an_object_store(data, tmp_path):
    capfilt.run(data, run := f"memory://{tmp_path.name}/run", **ALL)
    correct(run, line(1, "drop"))
    correct(run, line(2, "drop"))
    assert capfilt.export(run).samples_dropped == {"dropped by hand": 2}


def test_corrections_reach_every_format_and_touch_only_their_shard(data, run):
    capfilt.run(data, run, **ALL)
    before, stamps = results(run), {p: p.stat().st_mtime_ns for p in run.glob("*/0000[02]*")}
    correct(run, line(5, "drop"), line(6, "edit", "my <b>own</b>", text(6)))
    assert list(capfilt.verify(run).problems) == [str(run / "corrections.jsonl")]
    summary = capfilt.run(data, run)
    assert summary.samples_dropped == {"dropped by hand": 1}
    assert summary.texts_kept == {"edited": 1, "synthetic": 14, "web": 13}
    wanted = [row["text"] for row in decisions(run) if row["kept"]]
    assert (wanted.index("my <b>own</b>"), len(wanted)) == (11, 28)
    wanted[10:12] = wanted[11], wanted[10]  # The edit is written where the web text was.
    assert [own["txt"].decode() for own in tar_samples(run / "webdataset")] == wanted
    assert pq.read_table(sorted(run.glob("parquet/0*")))["text"].to_pylist() == wanted
    assert [path.read_text() for path in sorted(run.glob("folder/*.txt"))] == wanted
    annotations = json.loads((run / "blip-json/annotations.json").read_text())
    assert [row["caption"] for row in annotations] == wanted
    assert len(np.load(run / "datacomp/uids.npy")) == 14
    assert "dropped by hand" in (run / "report.html").read_text()
    assert capfilt.verify(run).problems == {}
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps

    (run / "corrections.jsonl").unlink()
    capfilt.run(data, run)
    assert results(run) == before


def test_the_first_edit_adds_no_field_to_the_other_shards(data, run):
    capfilt.run(data, run, one_per_image=True, **ALL)
    others = snapshot(run, "*/0000[02]*")
    correct(run, line(6, "edit", "mine", text(6)))
    capfilt.export(run)
    assert snapshot(run, "*/0000[02]*") == others
    row = tar_samples(run / "webdataset")[6]["json"]
    assert (row["text"], row["source"], row["itm"], row["web_text"]) == (
        "mine",
        "edited",
        -1,
        "mine",
    )
    correct(run, line(6, "keep", "and more"))
    capfilt.export(run)
    assert tar_samples(run / "webdataset")[6]["json"]["edited_text_2"] == "and more"


@pytest.mark.parametrize(
    "change",
    [
        {"threshold": 1},
        {"keep_fraction": 0.01, "max_repeats": 1, "drop_duplicates": True},
        {"captioner": f"{__name__}:Shapes"},
        {"num_captions": 0},
    ],
    ids=str,
)
def test_they_outlast_new_rules_and_models(data, run, change):
    capfilt.run(data, run, policy="best", **ALL)
    caption = helpers.captions(run)[2]
    correct(run, line(0, "drop"), line(1, "edit", "mine", kept(run, 1)[0]))
    correct(run, line(2, "choose", caption, source="synthetic"), line(3, "keep"))
    assert capfilt.run(data, run, **change).complete
    assert [kept(run, seed) for seed in range(3)] == [[], ["mine"], [caption]]
    assert len(kept(run, 3)) == 1
    assert capfilt.verify(run).problems == {}


def test_a_correction_follows_its_picture_and_waits_for_it(tmp_path, run, caplog):
    photos = tmp_path / "photos"
    for seed in (1, 2):
        write(photos / f"{seed}.jpg", jpeg(seed))
    write(photos / "2.txt", "red blue")
    capfilt.run(photos, run, num_captions=0, **ALL | {"format": "folder"})
    correct(run, line(1, "write", "mine", key="1.jpg"))
    assert capfilt.export(run).texts_kept == {"edited": 1, "web": 1}
    write(photos / "1.jpg", jpeg(9))
    assert capfilt.run(photos, run, prune=True).texts_kept == {"web": 1}
    assert "1 pictures that are not in the input, such as 1.jpg" in caplog.text
    write(photos / "renamed.jpg", jpeg(1))
    capfilt.run(photos, run)
    assert kept(run, 1) == ["mine"]


@pytest.mark.parametrize("caption_when", ["always", "needed"])
def test_a_picture_that_the_models_skipped(tmp_path, run, caption_when):
    flat = [helpers.encode(Image.new("RGB", (40, 30), colour)) for colour in ("red", "blue")]
    for number, data in enumerate(flat):
        write(tmp_path / f"photos/{number}.jpg", data)
    write(tmp_path / "photos/0.txt", "a red flag")
    write(tmp_path / "photos/2.jpg", jpeg(2))
    options = INSTANT | {"policy": "web-else-synthetic", "caption_when": caption_when}
    assert capfilt.run(tmp_path / "photos", run, **options).samples_dropped == {"blank image": 2}
    correct(run, *(Correction(checksum(data), "keep") for data in flat))
    summary = capfilt.export(run)
    assert (summary.samples_kept, summary.samples_lacking) == (2, {"scores": 1, "captions": 1})
    assert capfilt.run(tmp_path / "photos", run).samples_lacking == {}
    rows = [(row["text"], row["itm"] > 0.9) for row in decisions(run) if row["kept"]]
    assert rows[:2] == [("a red flag", True), ("something blue", True)]


def test_they_outlast_cleaning(tmp_path, run):
    for seed in range(4):
        write(tmp_path / f"photos/{seed}.jpg", jpeg(seed))
        write(tmp_path / f"photos/{seed}.txt", raw := "<b>a dog</b>")
    capfilt.run(tmp_path / "photos", run, threshold=0, policy="web", **INSTANT)
    correct(run, line(0, "drop", raw), line(1, "keep", raw), line(2, "edit", "mine", raw))
    correct(run, line(3, "edit", raw, "a dog"))
    capfilt.run(tmp_path / "photos", run, clean_text=True)
    assert [kept(run, seed) for seed in range(4)] == [[], ["a dog"], ["mine"], [raw]]
