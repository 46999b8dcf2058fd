"""An input in a new place, or under a renewed token, resumes with its results."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import capfilt
from capfilt import UsageError
from tests import helpers
from tests.helpers import jpeg, snapshot, write
from tests.own_models import INSTANT, ColourFilter
from tests.servers import serve


@pytest.fixture
def scored(monkeypatch):
    """The images that the filter has seen."""
    seen, score = [], ColourFilter.score
    monkeypatch.setattr(ColourFilter, "score", lambda s, i, t: seen.extend(i) or score(s, i, t))
    return seen


@pytest.fixture
def mixed(data):
    for seed in range(20, 25):
        write(data / f"photos/{seed}.jpg", jpeg(seed))
    rows = [{"jpg": jpeg(seed), "caption": "red"} for seed in range(30, 35)]
    pq.write_table(pa.Table.from_pylist(rows), data / "a.parquet")
    return data


def stamps(run):
    files = [*run.glob("work/scores/*/*"), *run.glob("webdataset/*.tar")]
    return {path: path.stat().st_mtime_ns for path in files}


def test_a_moved_folder_is_not_even_read_again(mixed, run, tmp_path):
    capfilt.run(mixed, run, shard_size=2, **INSTANT)
    before, place = stamps(run), mixed
    for name in ("moved", "moved again", "data"):
        place = place.rename(tmp_path / name)
        assert capfilt.run(place, run).complete
        assert capfilt.run(place, run).complete
        assert stamps(run) == before
    assert capfilt.export(run, format="folder").complete


def test_a_copy_with_new_time_stamps_and_pictures_needs_the_models_for_those(
    mixed, run, tmp_path, scored
):
    capfilt.run(mixed, run, shard_size=2, **INSTANT)
    before = snapshot(run, "webdataset/*.tar")
    copy = shutil.copytree(mixed, tmp_path / "copy", copy_function=shutil.copyfile)
    write(copy / "photos/0.jpg", jpeg(99))
    scored.clear()
    assert capfilt.run(copy, run).complete
    assert len(scored) == 1
    assert before.items() < snapshot(run, "webdataset/*.tar").items()


def test_another_dataset_of_the_same_names_and_sizes_is_no_move(data, run, tmp_path):
    capfilt.run(data, run, **INSTANT)
    for index, tar in enumerate(sorted(data.iterdir())):
        seeds = range(50 + 5 * index, 55 + 5 * index)
        other = helpers.write_tar(tmp_path / "other" / tar.name, helpers.sample_members(seeds))
        shutil.copystat(tar, other)
        assert other.stat().st_size == tar.stat().st_size
    with pytest.raises(UsageError, match="results for 3 files"):
        capfilt.run(tmp_path / "other", run)


def test_a_picture_lost_in_the_move_is_named(mixed, run, tmp_path):
    capfilt.run(mixed, run, shard_size=2, **INSTANT)
    (mixed / "photos/22.jpg").unlink()
    with pytest.raises(UsageError, match=r"1 files that these inputs lack, such as .*22\.jpg"):
        capfilt.run(mixed.rename(tmp_path / "moved"), run)


def test_a_moved_image_root_and_trusted_set(mixed, run, tmp_path):
    table = write(tmp_path / "a.csv", "image,caption\n20.jpg,red\n21.jpg,blue\n")
    capfilt.run(table, run, image_root=mixed / "photos", human=mixed / "00.tar", **INSTANT)
    before, moved = stamps(run), mixed.rename(tmp_path / "moved")
    assert capfilt.run(table, run, image_root=moved / "photos", human=moved / "00.tar").complete
    assert stamps(run) == before


def test_a_renewed_token(data, run):
    with serve(data) as server:
        capfilt.run(server.url + "/{00..02}.tar?token=old", run, **INSTANT)
        before = stamps(run)
        assert capfilt.run(server.url + "/{00..02}.tar?token=new", run).complete
    assert stamps(run) == before
    assert "token=new" in (run / "work/plan.json").read_text()
