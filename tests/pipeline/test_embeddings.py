"""`--format embeddings`."""

import glob
import io

import numpy
import pyarrow.parquet
import pytest
import torch
import transformers
from PIL import Image

import capfilt
from tests import helpers
from tests.own_models import INSTANT
from tests.pipeline.test_corrections import correct, line


def rows(run, format):
    return pyarrow.parquet.read_table(sorted(run.glob(f"{format}/0*"))).to_pylist()


@pytest.mark.parametrize("manner", [{}, {"repack": 3}, {"one_per_image": True}], ids=str)
def test_a_row_for_each_kept_image(data, run, tmp_path, family, manner):
    human = helpers.write_tar(tmp_path / "human.tar", helpers.sample_members([99]))
    models = INSTANT | {"filter": family("siglip"), "device": "cpu", "human": human}
    capfilt.run(data, run, threshold=0, format="parquet", **models | manner)
    correct(run, line(1, "drop"), line(2, "write", "mine"))
    capfilt.export(run, format=["parquet", "embeddings"])
    vectors, samples = rows(run, "embeddings"), {row["id"]: row for row in rows(run, "parquet")}
    assert [row["key"] for row in vectors] == [f"{seed:04d}" for seed in range(15) if seed != 1]
    for row in vectors:
        assert all(samples[row["id"]][name] == row[name] for name in ("key", "shard", "position"))
    assert "| samples written | 14 |" in (run / "embeddings/README.md").read_text()
    assert capfilt.verify(run).problems == {}
    helpers.cut(run / "embeddings/00001.parquet")
    assert not capfilt.verify(run).ok
    capfilt.export(run)
    assert rows(run, "embeddings") == vectors


def test_the_card_loads_the_models_own_vectors(data, run, tmp_path, family, monkeypatch):
    import datasets

    folder = family("siglip")
    options = {"threshold": 0, "num_captions": 0, "precision": "fp32", "device": "cpu"}
    capfilt.run(data, run, filter=folder, format="embeddings", **options)
    monkeypatch.chdir(run / "embeddings")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    code = (run / "embeddings/README.md").read_text().split("```python")[1].partition("```")[0]
    exec(code, names := {"datasets": datasets, "glob": glob, "numpy": numpy, "pyarrow": pyarrow})

    pictures = [Image.open(io.BytesIO(helpers.jpeg(seed))) for seed in range(15)]
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(pictures, return_tensors="pt")
    with torch.no_grad():
        pooled = transformers.AutoModel.from_pretrained(folder).vision_model(**pixels).pooler_output
    expected = torch.nn.functional.normalize(pooled).numpy()
    assert names["vectors"].dtype == numpy.float32
    assert names["vectors"] == pytest.approx(expected, abs=2e-3)
