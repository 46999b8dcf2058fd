"""`--keep-names`."""

import json

import pytest

import capfilt
from capfilt.pipeline.export.names import safe_path
from tests.helpers import encode, jpeg, picture, snapshot, write, write_tar
from tests.own_models import INSTANT

NAMED = INSTANT | {"threshold": 0, "format": "folder", "keep_names": True}
COVERING = {"README.md", "metadata.jsonl"}


@pytest.fixture
def photos(tmp_path):
    for seed, name in enumerate(["10_sks dog/a.jpg", "10_sks dog/test b.JPEG", "5_cat/x/a.jpg"]):
        write(tmp_path / "photos" / name, jpeg(seed))
    return tmp_path / "photos"


def pictures(run):
    """Name -> bytes. Each has its sidecar and its row, and nothing else is there."""
    files = snapshot(run / "folder")
    names = [json.loads(row)["file_name"] for row in files["metadata.jsonl"].splitlines()]
    sidecars = [name.rpartition(".")[0] + ".txt" for name in names]
    assert sorted(files) == sorted([*names, *sidecars, *COVERING])
    assert capfilt.verify(run).problems == {}
    return {name: files[name] for name in names}


@pytest.mark.parametrize(
    ("key", "path"),
    [
        ("a/b.c.JPG", "a/b.c"),
        ("v1.2", "v1.2"),
        ("./a//b.png", "a/b"),
        ("a\\b.png", "a/b"),
        ("../../x/a.jpg", "a"),
        ("a/../../b", "b"),
        ("/etc/a.jpg", "a"),
        ("C:\\photos\\a.jpg", "a"),
        ("https://example.invalid/p/a.jpg?token=1/2", "a"),
        ("..", "_."),
        ("", "_"),
        (".git/.a\n.jpg", "_git/_a_"),
        ("README.md/a.txt/b", "README.md_/a.txt_/b"),
        ("é" * 200, "é" * 120),
        ("a/" * 400 + "b", "b"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_no_key_leads_out_of_the_folder(key, path):
    assert safe_path(key) == path


def test_names_and_subfolders_stay(photos, run):
    capfilt.run(photos, run, **NAMED)
    assert pictures(run) == snapshot(photos)
    stamps = {path: path.stat().st_mtime_ns for path in run.glob("folder/**/*.*")}
    capfilt.run(photos, run)
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps
    write(sidecar := run / "folder/5_cat/x/a.txt", "mine\n")
    assert str(sidecar) in capfilt.verify(run).problems
    capfilt.export(run, trigger="sks")
    assert sidecar.read_text() == "sks, mine"


def test_the_card_loads_them(photos, run, monkeypatch, tmp_path):
    import datasets

    capfilt.run(photos, run, **NAMED)
    monkeypatch.chdir(run / "folder")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    code = (run / "folder/README.md").read_text().split("```python")[1].partition("```")[0]
    assert sorted(eval(code, {"datasets": datasets})["key"]) == sorted(snapshot(photos))


@pytest.mark.parametrize("manner", [{}, {"shard_size": 1}, {"repack": 2}], ids=str)
def test_clashes(tmp_path, run, manner):
    png = encode(picture(2), "PNG")
    files = {"a.jpg": jpeg(1), "a.png": png, "a_2.jpg": jpeg(3), "b.bmp": encode(picture(4), "BMP")}
    for name, data in (files | {"c.jpg": jpeg(5), "c.txt": "red"}).items():
        write(tmp_path / "one" / name, data)
    write(tmp_path / "two/B.jpg", jpeg(6))
    tar = write_tar(tmp_path / "x.tar", [("../../up.jpg", jpeg(7)), ("d/e.jpg", jpeg(8))])
    capfilt.run([tmp_path / "one", tmp_path / "two", tar], run, **NAMED | manner)
    written = pictures(run)
    assert written.pop("b.jpg").startswith(b"\xff\xd8")
    seeds = {"a": 1, "a_2": 3, "c": 5, "c_2": 5, "B_2": 6, "up": 7, "d/e": 8}
    assert written == {f"{name}.jpg": jpeg(seed) for name, seed in seeds.items()} | {"a_3.png": png}
    capfilt.export(run, one_per_image=True)
    assert pictures(run).keys() == {"b.jpg", *written} - {"c_2.jpg"}


def test_kohyas_folders_named_one_by_one(photos, run):
    capfilt.run(sorted(photos.iterdir()), run, **NAMED)
    assert pictures(run) == snapshot(photos)


def test_a_name_passes_to_an_earlier_shard(tmp_path, run):
    inputs = [write(tmp_path / f"{n}/a.jpg", jpeg(n)).parent for n in (1, 2)]
    write(tmp_path / "2/a.txt", "red blue")
    capfilt.run(inputs, run, policy="web", **NAMED)
    assert pictures(run) == {"a.jpg": jpeg(2)}
    capfilt.export(run, policy="synthetic")
    assert pictures(run) == {"a.jpg": jpeg(1), "a_2.jpg": jpeg(2)}
    capfilt.export(run, policy="web")
    assert pictures(run) == {"a.jpg": jpeg(2)}


def test_switching_and_pruning_leave_nothing_behind(photos, run):
    write(photos / "00001_000000_0.jpg", jpeg(7))
    capfilt.run(photos, run, shard_size=1, **NAMED | {"keep_names": False})
    numbered = pictures(run)
    capfilt.export(run, keep_names=True)
    assert pictures(run) == snapshot(photos)
    capfilt.export(run, keep_names=False)
    assert pictures(run) == numbered
    capfilt.export(run, keep_names=True)
    (photos / "5_cat/x/a.jpg").unlink()
    capfilt.run(photos, run, prune=True)
    assert (pictures(run), (run / "folder/5_cat").exists()) == (snapshot(photos), False)


@pytest.mark.parametrize("name", ["5_cat/x/a.txt", "5_cat"])
def test_a_file_of_the_users_is_not_overwritten(photos, run, name):
    capfilt.run(photos, run, **NAMED | {"keep_names": False})
    write(run / "folder" / name, "mine")
    before = snapshot(run, "folder/0*", f"folder/{name}")
    (cause,) = capfilt.export(run, keep_names=True).shards_failed.values()
    assert f"{name} would be overwritten" in cause
    assert snapshot(run, "folder/0*", f"folder/{name}") == before


def test_lost_receipts_and_the_users_files_beside_ours(photos, run):
    capfilt.run(photos, run, **NAMED)
    mine = [write(run / f"folder/5_cat/x/a.{ending}", "mine") for ending in ("png", "npz")]
    next(run.glob("work/receipts/folder/0*.json")).unlink()
    (photos / "5_cat/x/a.jpg").unlink()
    assert capfilt.verify(run).problems[str(run / "folder/5_cat/x/a.jpg")] == "has no receipt"
    assert capfilt.run(photos, run, prune=True).complete
    assert mine[1].read_text() == "mine"
    # With the receipt lost, a picture of that name may be anyone's, so it is set aside.
    assert "mine" in {path.read_text("latin-1") for path in run.glob("work/edited/folder/*.png")}
    mine[1].unlink()
    assert pictures(run) == snapshot(photos)


def test_only_a_folder_has_names(photos, run, caplog):
    assert capfilt.run(photos, run, keep_names=True, **INSTANT).complete
    assert "applies only to --format folder" in caplog.text
