from random import Random

import pytest

import capfilt
from capfilt.pipeline import audited
from tests import helpers
from tests.own_models import INSTANT


@pytest.fixture(autouse=True)
def fixed_order(monkeypatch):
    """Or the order would depend on the pictures' bytes, and so on the JPEG encoder."""
    monkeypatch.setattr(audited, "Random", lambda _: Random(1))


@pytest.fixture
def run(tmp_path):
    """24 pairs in three tars, of which two are the same picture with the same text."""
    for shard in range(3):
        seeds = [*range(shard * 8, shard * 8 + 7), (7, 7, 23)[shard]]
        helpers.write_tar(tmp_path / f"data/{shard}.tar", helpers.sample_members(seeds))
    capfilt.run(tmp_path / "data", tmp_path / "run", policy="web", threshold=0, **INSTANT)
    return tmp_path / "run"
