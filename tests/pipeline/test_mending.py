"""A damaged file of capfilt's own is noticed, named, and made again."""

import json
import os
import shutil
from dataclasses import replace

import pytest

import capfilt
from capfilt import UsageError
from capfilt.io.storage import Location
from capfilt.store.outputs import OutputFolder
from capfilt.store.stamps import Stamp, file_checksum
from capfilt.store.state import read_run
from tests import helpers
from tests.helpers import cut, jpeg, results, snapshot, write
from tests.own_models import INSTANT

FORMATS = ["webdataset", "parquet", "folder", "blip-json", "datacomp"]
OUTPUTS = [
    *("webdataset/00001.tar", "webdataset/sizes.json", "parquet/00001.parquet"),
    *("blip-json/00001_*.jpg", "blip-json/annotations.json", "datacomp/uids.npy"),
    *(f"work/receipts/{format}/00001-*" for format in FORMATS),
    *(
        "decisions/00001.parquet",
        "work/receipts/parquet/index.json",
        "work/receipts/decisions.json",
    ),
]
# A person may have changed a bit of these, but not cut them: see test_edits.py.
EDITABLE = ["folder/00001_*.jpg", "folder/metadata.jsonl", "parquet/README.md"]
TABLES = ["work/scores/*/00001-*", "work/captions/*/00001-*"]
STATE = ["work/run.json", "work/plan.json"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return helpers.write_shards(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def sound(tmp_path_factory, inputs):
    run = tmp_path_factory.mktemp("sound") / "run"
    capfilt.run(inputs, run, threshold=0, format=FORMATS, **INSTANT)
    return run


@pytest.fixture
def run(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "run")


def flip(file):
    data = bytearray(file.read_bytes())
    data[min(len(data) // 2, 700)] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [(pattern, cut) for pattern in OUTPUTS + EDITABLE + TABLES + STATE]
    + [(pattern, flip) for pattern in OUTPUTS],
)
def test_verify_names_it_and_run_makes_it_again(cli, inputs, sound, run, pattern, harm):
    harm(file := min(run.glob(pattern)))
    damaged = snapshot(run)
    assert cli("status", run).status == 0
    verified = cli("verify", run)
    assert (verified.status, snapshot(run)) == (1, damaged)
    assert str(file) in verified.out
    mended = cli("run", inputs, "-o", run)
    assert (mended.status, results(run)) == (0, results(sound))
    assert f"{file} is damaged" in mended.err
    assert cli("verify", run).status == 0


@pytest.mark.parametrize("name", ["report.html", "summary.json", "work/reported.json"])
def test_the_summary_and_the_report(inputs, sound, run, name):
    capfilt.report(run)
    cut(run / name)
    assert "work" in name or list(capfilt.verify(run).problems) == [str(run / name)]
    capfilt.run(inputs, run)
    assert results(run) == results(sound)


def test_verify_counts_what_it_has_checked(cli, run):
    files = len([file for format in FORMATS for file in run.glob(f"{format}/*")])
    assert json.loads(cli("verify", run, "--json").out) == {
        "files": files,
        "pairs": 30,
        "problems": {},
    }


def test_verify_finds_damage_that_left_size_and_time_alone(cli, inputs, sound, run):
    was = (tar := run / "webdataset/00002.tar").stat()
    flip(tar)
    os.utime(tar, ns=(was.st_atime_ns, was.st_mtime_ns))
    verified = cli("verify", run)
    assert f"{tar} is not as it was written" in verified.out
    assert "Remove" in verified.out
    tar.unlink()
    assert capfilt.verify(run).problems == {str(tar): "is missing"}
    capfilt.run(inputs, run)
    assert results(run) == results(sound)


def test_verify_compares_with_the_decisions_too(run):
    shutil.copy(run / "webdataset/00000.tar", tar := run / "webdataset/00001.tar")
    output, file = OutputFolder.of(read_run(Location.of(run)), "webdataset"), Location.of(tar)
    files = {tar.name: Stamp.of(file, file_checksum(file))}
    output.record(replace(output.receipt(output.ids()[1]), files=files))
    assert list(capfilt.verify(run).problems.values()) == ["does not hold what the decisions keep"]


def test_verify_tells_output_that_is_out_of_date(run):
    capfilt.select(run, policy="web")
    assert capfilt.verify(run).problems[str(run / "parquet")].endswith("3 are out of date")


def test_select_blames_the_table_and_not_the_input(inputs, run):
    cut(table := next(run.glob(TABLES[0])))
    failed = capfilt.select(run, policy="web").shards_failed
    assert failed == {"01.tar": f"{table} is damaged; `capfilt run` makes it again"}
    assert capfilt.run(inputs, run).pairs_written == 15


def test_a_damaged_shard_whose_input_is_cut_leaves_the_lists_alone(tmp_path):
    data, run = helpers.write_shards(tmp_path / "data"), tmp_path / "own"
    capfilt.run(data, run, threshold=0, format="folder", **INSTANT)
    before = snapshot(run, "folder/*")
    cut(next(run.glob("work/receipts/folder/00001-*")))
    cut(data / "01.tar", 5000)
    assert not capfilt.export(run).complete
    assert snapshot(run, "folder/*") == before


@pytest.mark.parametrize("name", ["run.json", "plan.json"])
def test_with_the_spare_lost_too_the_first_command_mends_it(inputs, sound, run, name):
    cut(run / "work" / name)
    shutil.rmtree(run / "work/spare")
    with pytest.raises(UsageError, match=f"{name} is damaged or missing; give `capfilt run`"):
        capfilt.status(run)
    tables = {path: path.stat().st_mtime_ns for path in run.glob("work/scores/*/*")}
    capfilt.run(inputs, run, threshold=0, format=FORMATS, **INSTANT)
    assert results(run) == results(sound)
    assert len(tables) == 3
    assert tables == {path: path.stat().st_mtime_ns for path in run.glob("work/scores/*/*")}


def test_a_garbled_setting(inputs, sound, run):
    write(state := run / "work/run.json", state.read_text().replace("threshold", "thresh0ld"))
    capfilt.run(inputs, run)
    assert results(run) == results(sound)


def test_lost_settings_do_not_drop_the_trusted_set(inputs, run, tmp_path):
    capfilt.export(run, human=helpers.write_shards(tmp_path / "human", shards=1))
    for state in run.glob("work/**/run.json"):
        cut(state)
    with pytest.raises(UsageError, match="--human lacks"):
        capfilt.run(inputs, run, **INSTANT)


def test_a_lost_plan_is_not_made_from_fewer_inputs(inputs, run):
    for plan in run.glob("work/**/plan.json"):
        plan.unlink()
    with pytest.raises(UsageError, match="results for 2 more shards"):
        capfilt.run(inputs / "02.tar", run)


@pytest.mark.parametrize("copies", ["work/listings/*", "work/**/listings/*"])
def test_a_folders_listing(tmp_path, copies):
    for seed in range(5):
        write(tmp_path / f"photos/{seed}.jpg", jpeg(seed))
    capfilt.run(tmp_path / "photos", run := tmp_path / "own", shard_size=2, **INSTANT)
    before = snapshot(run, "*/*.tar", "work/**/listings/*")
    assert len(before) == 9
    for listing in run.glob(copies):
        cut(listing)
    assert capfilt.run(tmp_path / "photos", run).complete
    assert snapshot(run, "*/*.tar", "work/**/listings/*") == before


def test_a_damaged_record_of_a_failure_still_names_the_shard(run):
    write(run / "work/errors/00001.annotate.json", '{"cau')
    assert "00001.annotate.json, is damaged" in capfilt.status(run).failed["01.tar"]


def test_a_selection_that_is_stopped_keeps_what_it_has_decided(run, caplog):
    class Impatient(capfilt.Progress):
        done = 0

        def advance(self, *_):
            self.done += 1
            if self.done == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        capfilt.select(run, policy="web", progress=Impatient())
    assert capfilt.status(run).selected == 2
    assert (capfilt.select(run).pairs_kept, caplog.messages) == (15, [])
