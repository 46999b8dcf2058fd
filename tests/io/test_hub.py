import hashlib

import pytest

from capfilt.io.hub import file_digest
from tests.helpers import write

SHA256, XET_HASH = "a" * 64, "b" * 64


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_cached_file_is_known_by_its_blobs_name(tmp_path, is_shared):
    repository = tmp_path / "models--owner--name"
    blob = write(repository / "blobs" / SHA256, b"weights")
    if is_shared:
        write(tmp_path / "blobs/bb" / XET_HASH, b"weights")
        blob.unlink()
        blob.symlink_to(f"../../blobs/bb/{XET_HASH}")
    file = repository / "snapshots/commit/model.safetensors"
    file.parent.mkdir(parents=True)
    file.symlink_to(f"../../blobs/{SHA256}")
    (link := tmp_path / "mine.safetensors").symlink_to(file)
    assert file_digest(file) == file_digest(link) == SHA256


def test_any_other_file_is_hashed(tmp_path):
    (link := tmp_path / "link").symlink_to(write(tmp_path / "blobs/bb" / XET_HASH, b"weights"))
    (small := tmp_path / "small").symlink_to(write(tmp_path / "blobs" / ("c" * 40), b"weights"))
    assert file_digest(link) == file_digest(small) == hashlib.sha256(b"weights").hexdigest()
