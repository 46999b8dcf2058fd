import os

import pytest

from capfilt.io.storage import Location


@pytest.fixture
def folder(tmp_path):
    os.mkfifo(tmp_path / "pipe.tar")
    (tmp_path / "link.tar").symlink_to(tmp_path / "pipe.tar")
    (tmp_path / "dead.tar").symlink_to(tmp_path / "gone")
    (tmp_path / "plain.tar").write_bytes(b"data")
    return Location.of(tmp_path)


def test_a_fifo_is_special_also_behind_a_link(folder):
    for found in (folder.children().values(), (folder / "*.tar").glob()):
        special = {info.location.name for info in found if info.is_special}
        assert special == {"pipe.tar", "link.tar"}
    assert (folder / "link.tar").info().is_special


@pytest.mark.parametrize("read", [Location.open, Location.read_bytes])
@pytest.mark.parametrize("name", ["pipe.tar", "link.tar"])
def test_reading_a_fifo_is_refused(folder, name, read):
    with pytest.raises(OSError, match="is a pipe"):
        read(folder / name)


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://me:pw@example.org/a.tar?token=1", "https://example.org/a.tar"),
        ("hf://datasets/a/b@main/c.tar", "hf://datasets/a/b@main/c.tar"),
        ("/data/why?.tar", "/data/why?.tar"),
    ],
)
def test_without_secrets(url, public):
    assert Location(url).without_secrets == public


def test_a_folder_passes_on_its_token():
    root = Location.of("https://me:pw@example.org/set/images?sig=a//b/")
    assert (root / "a.jpg").url == "https://me:pw@example.org/set/images/a.jpg?sig=a//b/"
    assert root.resolve("../../../a.jpg").url == "https://me:pw@example.org/a.jpg?sig=a//b/"
