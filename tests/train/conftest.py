import pytest

import capfilt
from capfilt.train import trainings
from tests import tiny
from tests.helpers import write_colour_squares


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    return write_colour_squares(tmp_path_factory.mktemp("squares") / "squares.tar", 24, seed=1)


@pytest.fixture
def pretrain(squares, tmp_path):
    def pretrain(name, inputs=squares, **options):
        capfilt.pretrain(inputs, tmp_path / name, **tiny.PRETRAINING | options)
        return tmp_path / name

    return pretrain


@pytest.fixture
def trainers(monkeypatch):
    """Each trainer that is made."""
    made = []

    class Watched(trainings.Trainer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            made.append(self)

    monkeypatch.setattr(trainings, "Trainer", Watched)
    return made
