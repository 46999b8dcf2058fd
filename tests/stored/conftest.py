import tarfile

import pytest

from tests.stored.archives import HERE, mounted


def unpacked(folder, *names):
    for name in names:
        with tarfile.open(HERE / name) as archive:
            archive.extractall(folder, filter="data")
    with mounted(folder):
        yield folder


@pytest.fixture(params=sorted(path.name for path in HERE.glob("v*.tar.gz")))
def stored(request, tmp_path):
    yield from unpacked(tmp_path, request.param)


@pytest.fixture
def released(tmp_path):
    """Version 2, with more runs that commit 65909f1 made of its inputs and models."""
    yield from unpacked(tmp_path, "v2.tar.gz", "runs-v2.tar.gz")
