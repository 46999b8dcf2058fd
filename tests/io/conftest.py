import os
from types import SimpleNamespace

import pytest

from capfilt.io import remote
from tests.servers import serve


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds between attempts, which are noted and not waited."""
    noted = []
    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=noted.append))
    return noted


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def http(data):
    with serve(data) as server:
        yield server
