"""The containers on a server, in worker processes, and after a move."""

import datasets
import pytest

import capfilt
from tests import helpers
from tests.helpers import pairs, tar_bytes
from tests.readers.files import TWO_PAIRS, A, B, write_files, write_parquet, zip_bytes
from tests.servers import serve

CSV = "image,caption\na.jpg,one\nb.jpg,two\n"
ROWS = [{"image": A, "text": "one"}, {"image": B, "text": "two"}]
NAMED = {
    "zip": ["set.zip"],
    "zip and table": ["pictures.zip", "pictures.csv"],
    "tar and table": ["0.tar", "0.csv"],
    "parquet": ["rows.parquet"],
    "arrow": ["saved/data-00000-of-00001.arrow"],
}


@pytest.fixture
def folder(tmp_path):
    pictures = {"a.jpg": A, "b.jpg": B}
    files = {
        "set.zip": zip_bytes(pictures | {"a.txt": "one", "b.txt": "two"}),
        "pictures.zip": zip_bytes(pictures),
        "pictures.csv": CSV,
        "0.tar": tar_bytes(pictures.items()),
        "0.csv": CSV,
    }
    write_parquet(tmp_path / "in/rows.parquet", ROWS)
    datasets.Dataset.from_list(ROWS).save_to_disk(tmp_path / "in/saved")
    return write_files(tmp_path / "in", files)


@pytest.mark.parametrize("kind", NAMED)
def test_over_http_with_a_token(folder, kind, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve(folder) as server:
        urls = [f"{server.url}/{name}?token={name}" for name in NAMED[kind]]
        assert pairs(urls, shard_size=1) == TWO_PAIRS


def test_in_workers(folder, run, models):
    inputs = [folder / name for names in NAMED.values() for name in names]
    inputs.append(datasets.Dataset.from_list(ROWS))
    capfilt.run(inputs, run, workers=2, shard_size=1, policy="web", threshold=0, **models)
    written = [(s["jpg"], (s["txt"].decode(),)) for s in helpers.tar_samples(run / "webdataset")]
    assert written == TWO_PAIRS * 6


@pytest.mark.parametrize("kind", NAMED)
def test_after_a_move(folder, run, models, vit_images, kind):
    capfilt.run([folder / name for name in NAMED[kind]], run, threshold=0, **models)
    before, moved = helpers.tar_samples(run / "webdataset"), folder.rename(folder.parent / "moved")
    vit_images.clear()
    assert capfilt.run([moved / name for name in NAMED[kind]], run).complete
    assert (helpers.tar_samples(run / "webdataset"), vit_images) == (before, [])
