"""Old results go only when their replacement is whole, or the user says --prune."""

import errno
import os
import shutil
from base64 import b64encode

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import capfilt
from capfilt import UsageError
from tests import helpers
from tests.helpers import cut, jpeg, results, snapshot, tar_samples, write
from tests.own_models import INSTANT
from tests.servers import serve

FORMATS = ["webdataset", "parquet", "folder", "blip-json", "datacomp"]
ALL = INSTANT | {"threshold": 0, "format": FORMATS}
SIGN_IN = "<!doctype html><html><body>Please sign in</body></html>"


def outputs(run):
    return snapshot(run, *(f"{format}/*" for format in FORMATS))


def keys(run):
    return {sample["json"]["key"] for sample in tar_samples(run / "webdataset")}


def photos(folder, count=4):
    for seed in range(count):
        write(folder / f"{seed}.jpg", jpeg(seed))
        write(folder / f"{seed}.txt", "red or blue")
    return folder


@pytest.mark.parametrize("repack", [0, 4])
def test_a_cut_input_keeps_its_output_and_decisions(data, run, repack):
    capfilt.run(data, run, repack=repack, **ALL)
    finished, before, decided = results(run), outputs(run), snapshot(run, "decisions/*")
    whole = cut(data / "01.tar", 5000)
    assert list(capfilt.run(data, run).shards_failed) == ["01.tar"]
    assert not capfilt.export(run).complete
    assert (outputs(run), snapshot(run, "decisions/*")) == (before, decided)
    write(data / "01.tar", whole)
    assert capfilt.run(data, run).complete
    assert results(run) == finished


@pytest.mark.parametrize("command", ["run", "export"])
def test_the_other_shards_are_replaced_and_the_lists_cover_all(data, run, command):
    capfilt.run(data, run, **ALL)
    cut(data / "01.tar", 5000)
    again = capfilt.export if command == "export" else lambda *a, **k: capfilt.run(data, *a, **k)
    summary = again(run, trigger="sks")
    assert (summary.pairs_written, summary.pairs_outdated) == (20, 10)
    texts = [sample["txt"] for sample in tar_samples(run / "webdataset")]
    assert [text.startswith(b"sks") for text in texts] == [True] * 10 + [False] * 10 + [True] * 10
    assert len((run / "folder/metadata.jsonl").read_text().splitlines()) == 30
    assert "**Mixed:** 1 of its shards" in (run / "folder/README.md").read_text()


def test_a_repack_waits_for_every_input_that_it_would_displace(data, run):
    capfilt.run(data, run, repack=20, **ALL)
    before = outputs(run)
    cut(data / "01.tar", 5000)
    assert list(capfilt.export(run, repack=3).shards_failed) == ["01.tar"]
    assert outputs(run) == before


def test_a_stricter_selection_does_not_remove_the_only_copy(data, run):
    capfilt.run(data, run, **ALL)
    cut(data / "01.tar", 5000)
    assert list(capfilt.export(run, min_side=999).shards_failed) == ["01.tar"]
    assert keys(run) == {f"{seed:04d}" for seed in range(5, 10)}


def test_rules_across_shards_wait_for_all_of_them(data, run):
    capfilt.run(data, run, **ALL | {"max_repeats": 1})
    before = outputs(run)
    cut(data / "00.tar", 5000)
    assert not capfilt.run(data, run).complete
    assert outputs(run) == before


def test_a_sign_in_page_costs_nothing(data, run):
    with serve(data) as server:
        capfilt.run(inputs := server.url + "/{00..02}.tar", run, **ALL)
        before = snapshot(run, "decisions/*") | outputs(run)
        for tar in data.iterdir():
            tar.write_text(SIGN_IN)
        assert "to sign in" in capfilt.run(inputs, run).shards_failed["01.tar"]
        assert not capfilt.export(run, trigger="sks").complete
    assert snapshot(run, "decisions/*") | outputs(run) == before


def test_prune_gives_up_the_output_of_a_failing_shard(data, run):
    capfilt.run(data, run, **ALL)
    cut(data / "01.tar", 5000)
    summary = capfilt.run(data, run, prune=True)
    assert (summary.pairs_written, summary.pairs_outdated, len(keys(run))) == (20, 0, 10)


def test_salvage_does_not_trade_whole_output_for_a_part(data, run):
    capfilt.run(data, run, **ALL)
    cut(data / "01.tar", 7000)
    assert "--prune" in capfilt.run(data, run, salvage=True).shards_failed["01.tar"]
    assert len(keys(run)) == 15
    assert capfilt.export(run, prune=True).complete
    assert len(keys(run)) == 12


def test_a_picture_that_is_cut_later_keeps_its_output(tmp_path, run):
    capfilt.run(folder := photos(tmp_path / "photos"), run, threshold=0, **INSTANT)
    cut(folder / "2.jpg")
    assert "1 samples that were readable" in capfilt.run(folder, run).shards_failed["photos"]
    assert "2.jpg" in keys(run)
    assert capfilt.run(folder, run, prune=True).complete
    assert "2.jpg" not in keys(run)


def zeroed(tar):
    whole = tar.read_bytes()
    tar.write_bytes(whole[:3584].ljust(len(whole), b"\0"))


@pytest.mark.parametrize("receipts", ["whole", "lost"])
@pytest.mark.parametrize(
    ("name", "harm", "lost"),
    [
        ("photos/1.txt", os.remove, "1 texts"),
        ("photos/1.txt", lambda file: cut(file, 0), "1 texts"),
        ("01.tar", zeroed, "4 samples"),
    ],
)
def test_an_input_that_still_reads_but_holds_less(data, run, name, harm, lost, receipts):
    photos(data / "photos")
    capfilt.run(data, run, threshold=0, **INSTANT)
    before = snapshot(run, "webdataset/*.tar")
    harm(data / name)
    if receipts == "lost":
        shutil.rmtree(run / "work/receipts/webdataset")
    for _ in range(2):
        (cause,) = capfilt.run(data, run).shards_failed.values()
        assert cause.startswith(f"{lost} that were readable")
    assert snapshot(run, "webdataset/*.tar") == before
    capfilt.plan(data, run, prune=True)
    assert capfilt.export(run).complete


def test_reading_fewer_texts_on_purpose_takes_no_flag(data, run):
    photos(data / "photos")
    capfilt.run(data, run, threshold=0, **INSTANT)
    assert capfilt.run(data, run, text_field="none").pairs_written == 19


def test_a_refused_export_selects_nothing(data, run, tmp_path):
    capfilt.run(data, run, **ALL)
    before, human = snapshot(run), helpers.write_shards(tmp_path / "human", shards=1)
    data.rename(tmp_path / "away")
    with pytest.raises(UsageError, match="is gone"):
        capfilt.export(run, human=human, trigger="sks", policy="web")
    assert snapshot(run) == before


def test_a_file_in_the_way_of_a_new_selection_stays(data, run, caplog):
    capfilt.run(data, run, policy="best", **ALL)
    mine = [
        write(run / name, "mine") for name in ("folder/00001_000000_1.txt", "parquet/00007.parquet")
    ]
    assert "did not write it" in capfilt.export(run, policy="both").shards_failed["01.tar"]
    assert not capfilt.export(run, repack=2).complete
    assert "00007.parquet would be overwritten" in caplog.text
    assert {file.read_text() for file in mine} == {"mine"}


def test_a_table_that_has_lost_rows_takes_prune(tmp_path, run):
    rows = pa.Table.from_pylist([{"jpg": jpeg(seed), "caption": "red"} for seed in range(5)])
    pq.write_table(rows, table := tmp_path / "a.parquet")
    capfilt.run(table, run, threshold=0, shard_size=2, **INSTANT)
    pq.write_table(rows.slice(0, 3), table)
    with pytest.raises(UsageError, match=r"the last rows of .*a\.parquet"):
        capfilt.run(table, run)
    assert capfilt.run(table, run, prune=True).samples_read == 3


def test_so_does_a_manifest_that_held_its_pictures(tmp_path, run):
    rows = [f"data:image/jpeg;base64,{b64encode(jpeg(n)).decode()}\tred\n" for n in range(3)]
    table = write(tmp_path / "a.tsv", "image\tcaption\n" + "".join(rows))
    assert capfilt.run(table, run, threshold=0, **INSTANT).samples_kept == 3
    write(table, "image\tcaption\n" + "".join(rows[:2]))
    with pytest.raises(UsageError, match="--prune"):
        capfilt.run(table, run)


@pytest.mark.parametrize("command", ["export", "run"])
def test_a_trusted_tar_that_is_gone_keeps_its_output(data, tmp_path, run, command):
    human = helpers.write_shards(tmp_path / "human", shards=2, each=2)
    capfilt.run(data, run, human=human, **ALL)
    before = snapshot(run)
    (human / "01.tar").unlink()
    again = capfilt.export if command == "export" else lambda *a, **k: capfilt.run(data, *a, **k)
    with pytest.raises(UsageError, match=r"--human lacks, such as .*01\.tar"):
        again(run)
    assert snapshot(run) == before
    assert again(run, prune=True).pairs_written == 32


REFUSED = [
    ("run", "--limit=2", "--captioner=tests.own_models:Nothing"),
    ("run", "--limit=2", "--caption-field=nope"),
    ("run", "--at-least=nope=1"),
    ("run", "--text-field=nope"),
    ("plan", "--human=nowhere.tar"),
    ("plan", "--at-least=nope=1"),
    ("select", "--at-least=nope=1"),
    ("export", "--human=nowhere.tar"),
    ("score", "--filter=tests.own_models:Nothing"),
]


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("refused", REFUSED, ids=" ".join)
def test_a_refused_command_changes_nothing(cli, data, run, refused, finished):
    if not finished and refused[0] != "select" and "--at-least=nope=1" in refused:
        pytest.skip("it is refused only once there are scores")
    (capfilt.run if finished else capfilt.plan)(data, run, **ALL)
    before, (command, *flags) = snapshot(run), refused
    places = (data, "-o", run) if command in ("run", "plan") else (run,)
    assert cli(command, *places, *flags).status == 2
    assert snapshot(run) == before


def test_a_trial_that_the_models_refuse_leaves_the_plan_whole(cli, data, run, models, monkeypatch):
    capfilt.plan(data, run, **models)
    before = snapshot(run)

    def refuse(*_):
        raise UsageError("no room")

    monkeypatch.setattr("capfilt.pipeline.annotate.dispatch.dispatch", refuse)
    assert cli("run", data, "-o", run, "--limit=2").status == 2
    assert snapshot(run) == before
    assert cli("run", data, "-o", run / "new", *helpers.flags(models)).status == 2
    assert not (run / "new").exists()


def test_a_rule_that_is_refused_after_the_models_have_run_keeps_their_work(data, run):
    with pytest.raises(UsageError, match="no sample has a number named nope"):
        capfilt.run(data, run, at_least="nope=1", **INSTANT)
    assert capfilt.status(run).scored == 3
    assert capfilt.export(run).settings["at_least"] == ()


@pytest.mark.parametrize(
    "name",
    ["work/plan.json", "work/run.json", "work/lock", "work/errors/a", "work", "summary.json"],
)
def test_a_new_run_overwrites_no_file_of_the_users(data, run, name):
    write(run / name, '{"mine": true}')
    with pytest.raises(UsageError, match="capfilt did not write it"):
        capfilt.run(data, run, **ALL)
    assert [p.read_text() for p in run.rglob("*") if p.is_file()] == ['{"mine": true}']


@pytest.mark.parametrize(
    "name", ["parquet/00001.parquet", "parquet/README.md", "parquet", "report.html"]
)
def test_nor_does_a_later_command(data, run, name):
    capfilt.plan(data, run, **INSTANT)
    capfilt.score(run)
    write(run / name, "mine")
    capfilt.export(run)
    before = snapshot(run)
    with pytest.raises(UsageError, match=f"{name} would be overwritten"):
        capfilt.run(data, run, format="parquet")
    assert (snapshot(run), (run / name).read_text()) == (before, "mine")


def test_files_of_the_users_among_the_results_stay(data, run):
    write(run / "work/notes.txt", "mine")
    capfilt.run(data, run, **ALL)
    names = ["webdataset/00099.tar", "webdataset/00000.parquet", "decisions/00042.parquet"]
    names += [
        "folder/00077_000000_0.txt",
        "folder/00001_000099_0.jpg",
        "work/receipts/folder/notes.json",
        "work/notes.txt",
    ]
    for name in names:
        write(run / name, "mine")
    assert capfilt.run(data, run, policy="web", repack=4).complete
    assert {(run / name).read_text() for name in names} == {"mine"}


def test_an_output_folder_on_another_disk(data, run, tmp_path, monkeypatch):
    capfilt.run(data, tmp_path / "plain", **ALL)
    replace = os.replace

    def within_folders_only(source, target):
        if os.path.dirname(source) != os.path.dirname(target):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        replace(source, target)

    monkeypatch.setattr("os.replace", within_folders_only)
    capfilt.run(data, run, **ALL)
    assert results(run) == results(tmp_path / "plain")
