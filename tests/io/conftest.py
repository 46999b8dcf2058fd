import os
import time
from types import SimpleNamespace

import pytest

from capfilt.io import remote
from tests.servers import serve


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds between attempts, which are noted and not waited."""
    noted = []
    clock = SimpleNamespace(sleep=noted.append, time=time.time)
    monkeypatch.setattr(remote, "time", clock)
    monkeypatch.setattr("huggingface_hub.utils._http.time", clock)
    return noted


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def hub_is_offline(monkeypatch):
    """No test reaches the real Hub. Those that have a mock of it turn this off."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def http(data):
    with serve(data) as server:
        yield server
