"""open_clip and img2dataset themselves, each in its own environment: `make test-consumers`."""

import json
import os
import re
import subprocess

import pytest

import capfilt
from capfilt.io import images
from tests import helpers
from tests.helpers import ROOT, encode, picture, write
from tests.servers import serve

pytestmark = pytest.mark.consumers
OFFLINE = os.environ | {
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "WANDB_MODE": "disabled",
    "HF_HUB_OFFLINE": "1",
}


def call(program, *arguments, cwd=None):
    done = subprocess.run(
        [ROOT / program, *arguments],
        capture_output=True,
        text=True,
        env=OFFLINE,
        cwd=cwd,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def open_clip_epoch(run, *arguments):
    shards = re.search("--train-data '(.*?)'", (run / "webdataset/README.md").read_text())[1]
    loader = ROOT / "tests/consumers/open_clip_loader.py"
    output = call(
        ".venv-open_clip/bin/python",
        loader,
        "--train-data",
        shards,
        *arguments,
        cwd=run / "webdataset",
    )
    return json.loads(output.splitlines()[-1])


def kept_pairs(data, run, source=None):
    corners = {
        s.key: list(images.decode(s.image).getpixel((0, 0))) for s in helpers.read(data) if s.image
    }
    rows = [r for r in helpers.decisions(run) if r["kept"] and source in (None, r["source"])]
    return sorted([corners[row["key"]], row["text"]] for row in rows)


def test_open_clip_trains_on_every_pair(data, run, models):
    helpers.write_tar(data / "01-empty.tar", [("x.txt", "no image")])
    helpers.write_tar(
        data / "png.tar", [("p.png", encode(picture(77), "PNG")), ("p.txt", "café 🙂")]
    )
    summary = capfilt.run(data, run, threshold=0, **models)
    epoch = open_clip_epoch(run)
    assert epoch["num_samples"] == summary.pairs_written == 32
    assert sorted(epoch["pairs"]) == kept_pairs(data, run)


def test_open_clip_chooses_among_the_flat_fields(data, run, models):
    capfilt.run(data, run, threshold=0, one_per_image=True, **models)
    for first, second in (("web", "synthetic"), ("synthetic", "web")):
        epoch = open_clip_epoch(run, "--json-text-key", f"{first}_text;{second}_text")
        assert sorted(epoch["pairs"]) == kept_pairs(data, run, first)


@pytest.mark.parametrize("layout", ["webdataset", "parquet", "files"])
def test_a_real_img2dataset_download(tmp_path, run, models, layout):
    site, download = tmp_path / "site", tmp_path / "download"
    for seed in range(7):
        write(site / f"{seed}.jpg", encode(picture(seed, (300, 200))))
    with serve(site) as server:
        rows = "".join(
            f"{server.url}/{seed}.jpg,café {seed}\n" for seed in range(8)
        )  # One is a 404.
        call(
            ".venv-img2dataset/bin/img2dataset",
            *(
                "--url_list",
                write(tmp_path / "urls.csv", f"url,caption\n{rows}"),
                "--input_format=csv",
            ),
            *("--caption_col=caption", "--output_folder", download, "--output_format", layout),
            *("--number_sample_per_shard=4", "--processes_count=1", "--thread_count=2"),
        )
    summary = capfilt.run(download, run, threshold=0, policy="web", **models)
    assert summary.samples_dropped == ({"no image": 1} if layout == "parquet" else {})
    written = sorted(helpers.tar_samples(run / "webdataset"), key=lambda sample: sample["txt"])
    assert [sample["txt"].decode() for sample in written] == [f"café {seed}" for seed in range(7)]
    for seed, sample in enumerate(written):
        metadata = json.loads(sample["json"]["metadata"])
        assert (metadata["url"], metadata["original_width"]) == (f"{server.url}/{seed}.jpg", 300)
        colour = images.decode(sample["jpg"]).getpixel((60, 90))
        assert colour == pytest.approx(picture(seed).getpixel((0, 0)), abs=6)
