import gzip
import io
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import capfilt
from capfilt.readers import tar
from capfilt.reviewing import pictures
from tests import helpers, servers

COUNT = 40


def members():
    """Each key comes twice."""
    for seed in range(COUNT):
        yield f"{seed % 20}.v1.jpg", helpers.jpeg(seed)
        yield f"{seed % 20}.v1.txt", str(seed)


def as_tar(folder):
    return helpers.write_tar(folder / "a.tar", members())


def as_gzip(folder):
    return helpers.write(folder / "a.tar.gz", gzip.compress(helpers.tar_bytes(members())))


def as_parquet(folder):
    rows = [{"jpg": helpers.jpeg(seed), "caption": str(seed)} for seed in range(COUNT)]
    pq.write_table(pa.Table.from_pylist(rows), folder / "a.parquet", row_group_size=15)
    return folder / "a.parquet"


def as_folder(folder):
    for number, (name, data) in enumerate(members()):
        helpers.write(folder / f"{number // 2}{name[-4:]}", data)
    return folder


def as_zip(folder):
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        for number, (name, data) in enumerate(members()):
            archive.writestr(f"{number // 2}{name[-4:]}", data)
    return folder / "a.zip"


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "input").mkdir()
    return folder


@pytest.fixture
def reviewed(tmp_path, serve, models):
    def review(inputs, **options):
        options |= {"num_captions": 0, "keep_blank": True}
        capfilt.run(inputs, run := tmp_path / "own", **models, **options)
        return serve(run)

    return review


def shows_its_own(client, sample):
    answer = client.picture(sample)
    assert answer.headers["Content-Type"] == "image/jpeg", answer.body
    own = Image.open(io.BytesIO(helpers.jpeg(int(sample["texts"][0]["text"]))))
    return answer.body == helpers.encode(own, quality=pictures.QUALITY)


@pytest.mark.parametrize("layout", [as_tar, as_gzip, as_parquet, as_folder, as_zip])
def test_each_sample_gets_its_picture_in_any_order(reviewed, folder, layout, monkeypatch):
    monkeypatch.setattr(pictures, "BYTES_HELD", 3 * len(helpers.jpeg(0)))
    monkeypatch.setattr(pictures, "LEAD_IN", 1)
    client = reviewed(layout(folder), shard_size=25)
    random.Random(0).shuffle(samples := client.samples())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda own: shows_its_own(client, own), samples)) == [True] * COUNT


def test_a_remote_tar_is_walked_once(reviewed, folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    as_tar(folder)
    with servers.serve(folder) as server:
        client, walks, walk = reviewed(f"{server.url}/a.tar"), [], tar.members
        monkeypatch.setattr(tar, "members", lambda *given: walks.append(1) or walk(*given))
        assert all(shows_its_own(client, sample) for sample in client.samples()[::-7])
    assert len(walks) == 1


def test_a_late_picture_of_a_tar_needs_none_of_the_others(reviewed, folder, monkeypatch):
    client = reviewed(as_tar(folder))
    monkeypatch.setattr(pictures, "read_shard", None)
    assert shows_its_own(client, client.samples()[-1])


def test_the_pictures_held_are_bounded(monkeypatch):
    monkeypatch.setattr(pictures, "BYTES_HELD", 25)
    recent = pictures.Recent()
    for letter in b"abcbd":
        recent.add(bytes([letter]) * 10)
    assert list(recent.held.values()) == [b"b" * 10, b"d" * 10]


@pytest.mark.parametrize("layout", [as_tar, as_parquet])
def test_an_input_that_is_away_is_named_and_can_come_back(reviewed, folder, layout):
    client = reviewed(file := layout(folder))
    sample, away = client.samples()[3], file.rename(folder / "away")
    answer = client.picture(sample)
    assert answer.status == 404
    assert f"{file.name} can't be read" in answer.json["error"]
    assert client.correct(sample, "drop")["corrected"]
    away.rename(file)
    assert shows_its_own(client, sample)


def test_only_the_picture_that_was_scored_is_served(reviewed, folder):
    client = reviewed(as_folder(folder))
    first, second, *_ = client.samples()
    assert client.picture(first | {"checksum": second["checksum"]}).status == 409
    helpers.write(folder / first["key"], helpers.jpeg(99))
    assert "has changed" in client.picture(first).json["error"]


def test_bytes_that_are_no_picture_never_reach_the_browser(client):
    answer = client.picture(client.samples(search="broken")[0])
    assert (answer.status, answer.json) == (404, {"error": "unreadable image"})
