"""What a person does in RUN/folder is honoured if it is certain, and otherwise stops the export."""

import json
import os
import shutil

import pytest

import capfilt
from capfilt import UsageError
from capfilt.io.images import checksum
from capfilt.rules.corrections import Correction
from tests.helpers import cut, encode, jpeg, picture, snapshot, tar_samples, write
from tests.own_models import INSTANT
from tests.pipeline.test_corrections import correct, line

NAMED = INSTANT | {"threshold": 0, "format": ["folder", "webdataset"], "keep_names": True}
WEB = NAMED | {"policy": "web"}
AS_WRITTEN = {f"10_dog/p{seed}": (seed, f"my dogs {seed}") for seed in range(4)}
SEEDS = {jpeg(seed): seed for seed in range(10)}


@pytest.fixture
def photos(tmp_path):
    for name, (seed, text) in AS_WRITTEN.items():
        write(tmp_path / f"photos/{name}.jpg", jpeg(seed))
        write(tmp_path / f"photos/{name}.txt", text)
    return tmp_path / "photos"


@pytest.fixture
def dogs(photos, run):
    """The output's subfolder, with one pair for each picture."""
    capfilt.run(photos, run, **WEB)
    return run / "folder/10_dog"


def pairs(run):
    """Name -> (picture, text). Every file has its row, and the tars hold the same pairs."""
    files = snapshot(run / "folder")
    rows = [json.loads(row) for row in files.pop("metadata.jsonl").splitlines()]
    found = {}
    for row in rows:
        name = row["file_name"].removesuffix(".jpg")
        found[name] = SEEDS[files.pop(f"{name}.jpg")], files.pop(f"{name}.txt").decode()
        assert found[name][1] == row["text"]
    assert list(files) == ["README.md"]
    in_tars = [(SEEDS[s["jpg"]], s["txt"].decode()) for s in tar_samples(run / "webdataset")]
    assert sorted(in_tars) == sorted(found.values())
    assert capfilt.verify(run).problems == {}
    return found


def exported(run, **options):
    """The pairs after an export. They stay so, and none of the person's files was set aside."""
    assert capfilt.export(run, **options).complete
    found, said = pairs(run), snapshot(run, "corrections.jsonl")
    capfilt.export(run)
    assert (pairs(run), snapshot(run, "corrections.jsonl")) == (found, said)
    assert not (run / "work/edited").exists()
    return found


def actions(run):
    lines = map(json.loads, (run / "corrections.jsonl").read_text().splitlines()[1:])
    return sorted(said["action"] for said in lines)


def move(folder, *renames):
    for old, new in renames:
        for suffix in (".jpg", ".txt"):
            (folder / f"{old}{suffix}").replace(folder / f"{new}{suffix}")


def without(*names):
    return {name: pair for name, pair in AS_WRITTEN.items() if name[7:] not in names}


def refused(run, *phrases):
    before = snapshot(run)
    with pytest.raises(UsageError, match="--discard-edits") as refusal:
        capfilt.export(run, trigger="sks")
    assert [phrase for phrase in phrases if phrase not in str(refusal.value)] == []
    assert snapshot(run) == before


def test_renumbered_pairs_keep_their_new_names_and_their_own_texts(dogs, run):
    move(dogs, ("p1", "p0"), ("p2", "p1"))
    moved = {"10_dog/p0": (1, "my dogs 1"), "10_dog/p1": (2, "my dogs 2")}
    assert exported(run) == without("p2") | moved
    assert actions(run) == ["drop", "rename", "rename"]


@pytest.mark.parametrize("manner", [{}, {"shard_size": 1}, {"repack": 3}], ids=str)
def test_swapped_pairs_even_across_shards(photos, run, manner):
    capfilt.run(photos, run, **WEB | manner)
    move(run / "folder/10_dog", ("p0", "x"), ("p3", "p0"), ("x", "p3"))
    swapped = {"10_dog/p0": (3, "my dogs 3"), "10_dog/p3": (0, "my dogs 0")}
    assert exported(run) == AS_WRITTEN | swapped


def test_numbered_files_can_be_renamed_too(photos, run):
    capfilt.run(photos, run, **WEB | {"keep_names": False})
    move(run / "folder", ("00000_000001_0", "rex"), ("00000_000002_0", "00000_000001_0"))
    seeds = {name: seed for name, (seed, _) in exported(run).items()}
    assert seeds == {"00000_000000_0": 0, "rex": 1, "00000_000001_0": 2, "00000_000003_0": 3}


def test_pictures_that_were_swapped_without_their_texts(dogs, run):
    write(dogs / "p0.jpg", jpeg(1))
    write(dogs / "p1.jpg", jpeg(0))
    refused(run, "10_dog/p0.jpg was 10_dog/p1.jpg", "move each text with its picture")
    write(dogs / "p0.txt", "my dogs 1")
    write(dogs / "p1.txt", "my dogs 0")
    assert exported(run)["10_dog/p0"] == (1, "my dogs 1")


def test_a_renamed_subfolder_stays_renamed(photos, dogs, run):
    dogs.rename(dogs.with_name("20_dog"))
    renamed = {name.replace("10_", "20_"): pair for name, pair in AS_WRITTEN.items()}
    assert exported(run) == renamed
    capfilt.run(photos, run, policy="both")
    assert sorted(pairs(run)) == sorted([*renamed, *(f"{name}_2" for name in renamed)])
    assert not dogs.exists()


@pytest.mark.parametrize("suffixes", [[".jpg"], [".jpg", ".txt"]])
def test_a_deleted_picture_is_dropped_until_that_is_undone(dogs, run, suffixes):
    for suffix in suffixes:
        (dogs / f"p1{suffix}").unlink()
    assert exported(run) == without("p1")
    correct(run, line(1, "undo"))
    assert exported(run) == AS_WRITTEN


def test_one_of_a_pictures_two_pairs_is_deleted(photos, run):
    capfilt.run(photos, run, **NAMED)
    before = pairs(run)
    for name in ("p0.jpg", "p1_2.jpg"):
        (run / "folder/10_dog" / name).unlink()
    assert exported(run) == {k: v for k, v in before.items() if k[7:] not in ("p0", "p1_2")}


def test_another_picture_does_not_move_up_into_a_deleted_ones_name(tmp_path, run):
    inputs = [write(tmp_path / f"{seed}/a.jpg", jpeg(seed)).parent for seed in (1, 2)]
    capfilt.run(inputs, run, **NAMED)
    (run / "folder/a.jpg").unlink()
    assert list(exported(run)) == ["a_2"]


@pytest.mark.parametrize("name", ["p1.jpg", "p1.png", "cropped.jpg"])
def test_a_cropped_picture_stops_the_export_and_is_never_lost(photos, dogs, run, name):
    move(dogs, ("p1", name[:-4]))
    (dogs / f"{name[:-4]}.jpg").unlink()
    write(dogs / name, cropped := encode(picture(1).crop((0, 0, 30, 30))))
    write(dogs / "p2.txt", "mine")
    refused(run, f"10_dog/{name} is not the picture that was written", "in place of 10_dog/p1.jpg")
    with pytest.raises(UsageError, match="not the picture"):
        capfilt.run(photos, run)
    assert capfilt.select(run).complete
    assert (dogs / name).read_bytes() == cropped
    capfilt.export(run, discard_edits=True)
    assert pairs(run) == AS_WRITTEN | {"10_dog/p2": (2, "mine")}
    assert cropped in snapshot(run, "work/edited/folder/*").values()


def test_the_advice_for_keeping_a_crop_works(photos, dogs, run, cli):
    write(dogs / "p1.jpg", jpeg(9))
    assert cli("export", run).status == 2
    shutil.copy(dogs / "p1.jpg", photos / "10_dog/p1.jpg")
    assert cli("run", photos, "-o", run, "--discard-edits").status == 0
    assert pairs(run) == AS_WRITTEN | {"10_dog/p1": (9, "my dogs 1")}


def test_a_picture_that_no_longer_opens_is_set_aside_and_written_again(dogs, run):
    cut(dogs / "p1.jpg")
    damaged = (dogs / "p1.jpg").read_bytes()
    capfilt.export(run)
    assert pairs(run) == AS_WRITTEN
    assert list(snapshot(run, "work/edited/folder/*").values()) == [damaged]


def test_a_folder_that_is_gone_drops_nothing(dogs, run):
    (run / "folder").rename(run.with_name("mine"))
    assert exported(run) == AS_WRITTEN
    shutil.rmtree(dogs)
    refused(run, "all of its pictures are gone")
    assert exported(run, discard_edits=True) == AS_WRITTEN


def test_the_persons_own_pictures_and_copies_stay(dogs, run):
    mine = {"new.jpg": jpeg(8), "new.txt": b"a cat", "copy.jpg": jpeg(2)}
    for name, data in mine.items():
        write(dogs / name, data)
    (dogs / "p1.jpg").unlink()
    capfilt.export(run, trigger="sks")
    assert (actions(run), mine.items() < snapshot(dogs).items()) == (["drop"], True)


@pytest.mark.parametrize(
    ("written", "shorter"),
    [("my dogs", "my dog"), ("一只狗在草地上跑", "一只狗"), ("my dog 🐶🐕", "my dog 🐶")],
)
def test_a_shortened_text_is_an_edit(photos, run, written, shorter):
    write(photos / "10_dog/p0.txt", written)
    capfilt.run(photos, run, **WEB)
    write(run / "folder/10_dog/p0.txt", shorter)
    assert exported(run)["10_dog/p0"] == (0, shorter)


def edit_rows(run, change):
    file = run / "folder/metadata.jsonl"
    rows = [json.loads(row) for row in file.read_text("utf-8-sig").splitlines()]
    change(rows)
    write(file, "\ufeff" + "".join(json.dumps(row) + "\r\n" for row in rows))


def test_a_text_can_be_edited_in_the_metadata(dogs, run):
    for text in ("first", "a café"):
        edit_rows(run, lambda rows, text=text: rows[1].update(text=text))
        capfilt.select(run)
    (dogs / "p3.jpg").unlink()
    edit_rows(run, list.pop)
    assert exported(run) == without("p3") | {"10_dog/p1": (1, "a café")}


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (list.pop, "has no row for 10_dog/p3.jpg"),
        (lambda rows: rows[1].update(label="dog"), "line 2 has another label"),
        (lambda rows: rows[1].update(file_name="x.jpg"), "rename the file itself"),
        (lambda rows: rows.append({"file_name": "new.jpg"}), "line 5 is not JSON with an id"),
        (lambda rows: rows[0].update(text="another"), "the sidecar of 10_dog/p0.jpg differ"),
    ],
)
def test_other_changes_to_the_metadata_stop_the_export(dogs, run, change, phrase):
    write(dogs / "p0.txt", "mine")
    edit_rows(run, change)
    edited = (run / "folder/metadata.jsonl").read_bytes()
    refused(run, phrase)
    capfilt.export(run, discard_edits=True)
    assert pairs(run) == AS_WRITTEN | {"10_dog/p0": (0, "mine")}
    assert list(snapshot(run, "work/edited/folder/*").values()) == [edited]


@pytest.mark.parametrize("rule", ["exclude_like", "min_side", "at_least"])
def test_an_edit_does_not_take_its_picture_past_a_rule(photos, run, tmp_path, rule):
    large = encode(picture(7, (200, 150)).effect_spread(9))
    write(photos / "10_dog/p0.jpg", large if rule == "exclude_like" else jpeg(0))
    write(photos / "10_dog/p0.json", json.dumps({"safety": 0}))
    capfilt.run(photos, run, **WEB)
    write(run / "folder/10_dog/p0.txt", "my very own words, and many")
    test_set = write(tmp_path / "test/a.jpg", large).parent
    rules = {"exclude_like": test_set, "min_side": 31, "at_least": "safety=1"}
    # --min-words comes before the bounds, so the decisions don't name that rule as the reason.
    capfilt.export(run, min_words=4, **{rule: rules[rule]})
    assert not (run / "folder/10_dog/p0.txt").exists()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SEEDS, large, 0)
        correct(run, Correction(checksum((photos / "10_dog/p0.jpg").read_bytes()), "keep"))
        assert exported(run) == {"10_dog/p0": (0, "my very own words, and many")}


@pytest.mark.parametrize(
    ("later", "text"),
    [
        (line(0, "drop"), None),
        (line(0, "drop", "my dogs 0"), None),
        (line(0, "edit", "later", "my dogs 0"), "later"),
        (line(0, "write", "later"), "later"),
    ],
    ids=lambda value: getattr(value, "action", ""),
)
def test_an_edit_does_not_beat_what_was_said_after_it(dogs, run, later, text):
    write(dogs / "p0.txt", "earlier")
    correct(run, later)
    assert exported(run).get("10_dog/p0") == (text and (0, text))


def test_but_it_beats_what_was_said_before_it_unless_that_was_a_drop(dogs, run):
    long_ago = "2020-01-01T00:00:00+00:00"
    correct(
        run, line(0, "edit", "earlier", "my dogs 0", time=long_ago), line(1, "drop", time=long_ago)
    )
    for name in ("p0.txt", "p1.txt"):
        write(dogs / name, "later")
    correct(run, line(2, "keep"))
    assert exported(run) == without("p1") | {"10_dog/p0": (0, "later")}


def test_identical_pictures_keep_their_own_texts_and_fates(tmp_path, run):
    names = [f"{folder}/{number}" for folder in "ab" for number in range(3)]
    for name in names:
        write(tmp_path / f"{name}.jpg", jpeg(0))
        write(tmp_path / f"{name}.txt", "same")
    capfilt.run([tmp_path / "a", tmp_path / "b"], run, **WEB)
    write(run / "folder/0.txt", "mine")
    (run / "folder/1_2.jpg").unlink()
    texts = {name: text for name, (_, text) in exported(run).items()}
    assert texts == {"0": "mine", "0_2": "same", "1": "same", "2": "same", "2_2": "same"}
    for name in texts:
        write(run / f"folder/{name}.txt", f"text {name}")
    assert exported(run) == {name: (0, f"text {name}") for name in texts}
    assert actions(run) == ["drop", *["edit"] * 6]


def test_with_one_sample_an_image_an_edit_is_its_only_text(photos, run):
    capfilt.run(photos, run, one_per_image=True, **NAMED)
    write(run / "folder/10_dog/p0.txt", "mine")
    exported(run)
    first, second = (sample["json"] for sample in tar_samples(run / "webdataset")[:2])
    assert [first[name] for name in ("text", "web_text", "synthetic_text")] == ["mine", "mine", ""]
    assert second["synthetic_text"].startswith("something")


def test_edits_reach_the_other_formats_though_the_folder_is_no_longer_asked_for(dogs, run):
    capfilt.export(run, format="webdataset")
    (dogs / "p1.jpg").unlink()
    assert exported(run) == without("p1")


def test_edited_texts_that_may_have_stayed_behind_their_pictures(dogs, run):
    for seed in range(4):
        write(dogs / f"p{seed}.txt", f"edited {seed}")
    (dogs / "p1.jpg").replace(dogs / "p0.jpg")
    (dogs / "p3.jpg").replace(dogs / "rex.jpg")
    refused(run, "p1.jpg, and the text beside it may be", "p3.jpg, whose edited text stayed")


def test_the_advice_for_a_pair_that_was_renumbered_and_edited_works(dogs, run):
    move(dogs, ("p1", "p0"))
    write(dogs / "p0.txt", "mine")
    refused(run, "give the pair a new name")
    move(dogs, ("p0", "rex"))
    assert exported(run) == without("p0", "p1") | {"10_dog/rex": (1, "mine")}


def test_everything_is_moved_into_a_subfolder_and_edited(dogs, run):
    (run / "folder").rename(run / "all")
    (run / "folder").mkdir()
    moved = (run / "all").rename(run / "folder/set")
    write(moved / "10_dog/p1.txt", "my dogs 2")
    for name in ("README.md", "metadata.jsonl"):
        (moved / name).unlink()
    expected = AS_WRITTEN | {"10_dog/p1": (1, "my dogs 2")}
    assert exported(run) == {f"set/{name}": pair for name, pair in expected.items()}


def test_files_that_were_the_persons_before_never_stand_in_for_a_deleted_pair(dogs, run):
    mine = {"backup/p1.jpg": jpeg(1), "backup/p1.txt": b"my dogs 1", "other/p1.jpg": jpeg(8)}
    for name, data in mine.items():
        write(run / "folder" / name, data)
    capfilt.export(run)
    (dogs / "p1.jpg").unlink()
    assert capfilt.export(run).samples_dropped == {"dropped by hand": 1}
    assert (actions(run), mine.items() < snapshot(run / "folder").items()) == (["drop"], True)


def test_a_name_that_a_pair_has_left_is_free(dogs, run):
    move(dogs, ("p1", "rex"))
    mine = {"p1.jpg": jpeg(8), "p1.txt": b"a cat"}
    for name, data in mine.items():
        write(dogs / name, data)
    assert capfilt.export(run).complete
    assert (mine.items() < snapshot(dogs).items(), capfilt.verify(run).ok) == (True, True)


def test_a_name_that_is_not_utf_8(dogs, run):
    move(dogs, ("p1", os.fsdecode(b"caf\xe9")))
    refused(run, "is not a UTF-8 name")


LONG_AGO = "2020-01-01T00:00:00+00:00"


def test_a_change_in_the_folder_is_about_the_text_as_the_page_has_left_it(photos, run):
    capfilt.run(photos, run, **NAMED)
    before, dogs = pairs(run), run / "folder/10_dog"
    write(dogs / "p0.txt", "first")
    capfilt.select(run)
    correct(run, line(0, "edit", "page", "first", time=LONG_AGO))
    correct(run, line(1, "edit", "page", "my dogs 1", time=LONG_AGO))
    write(dogs / "p0.txt", "last")
    (dogs / "p1.jpg").unlink()
    del before["10_dog/p1"]
    assert exported(run) == before | {"10_dog/p0": (0, "last")}


def test_each_of_a_pictures_texts_has_its_own_order(photos, run):
    capfilt.run(photos, run, **NAMED)
    write(sidecar := run / "folder/10_dog/p0.txt", "earlier")
    os.utime(sidecar, (1, 1))
    correct(run, line(0, "edit", "page", "my dogs 0", time=LONG_AGO))
    write(run / "folder/10_dog/p0_2.txt", "the other")
    found = exported(run)
    assert (found["10_dog/p0"], found["10_dog/p0_2"]) == ((0, "page"), (0, "the other"))


@pytest.mark.parametrize("name", ["p0", "p0_2"])
@pytest.mark.parametrize("act", ["edit", "delete"])
def test_one_of_two_equal_pairs(photos, run, name, act):
    capfilt.run(photos, run, **NAMED)
    write(photos / "10_dog/p0.txt", pairs(run)["10_dog/p0_2"][1])
    capfilt.run(photos, run)
    expected = pairs(run)
    if act == "edit":
        write(run / f"folder/10_dog/{name}.txt", "mine")
        expected[f"10_dog/{name}"] = 0, "mine"
    else:
        (run / f"folder/10_dog/{name}.jpg").unlink()
        del expected[f"10_dog/{name}"]
    assert exported(run) == expected


def test_a_pictures_two_pairs_are_swapped(photos, run):
    capfilt.run(photos, run, **NAMED)
    before = pairs(run)
    move(run / "folder/10_dog", ("p1", "x"), ("p1_2", "p1"), ("x", "p1_2"))
    swapped = {"10_dog/p1": before["10_dog/p1_2"], "10_dog/p1_2": before["10_dog/p1"]}
    assert exported(run) == before | swapped


def test_a_line_for_a_copy_that_has_left_the_input_is_mentioned(photos, dogs, run, caplog):
    move(dogs, ("p1", "rex"))
    capfilt.export(run)
    move(photos / "10_dog", ("p1", "q1"))
    capfilt.run(photos, run, prune=True)
    assert "not in the input, such as 10_dog/p1.jpg" in caplog.text
