import gzip
import json
import random
import resource
import shutil
import signal
import tarfile
from collections import Counter

import pytest

import capfilt
from capfilt.io.storage import Location
from tests import helpers
from tests.children import events, run_child
from tests.helpers import decisions, jpeg, png_claiming, results, write, write_tar

FORMATS = ["webdataset", "parquet", "folder", "blip-json", "datacomp"]
STAGES = {
    "plan": ("/work/.unfinished", "/work/plan.json", "/work/run.json"),
    "caption": ("/work/captions/",),
    "score": ("/work/scores/",),
    "select": ("/decisions/", "/work/receipts/decisions"),
    "export": ("/work/staged/", *(f"/{format}/" for format in FORMATS)),
}
EXIT_CODES = {"SIGKILL": -signal.SIGKILL, "SIGTERM": 143, "SIGINT": 130, "full disk": 1}


@pytest.fixture(scope="module")
def job(tmp_path_factory, models):
    data = helpers.write_shards(tmp_path_factory.mktemp("data"), shards=3, each=3)
    options = helpers.flags(models | {"format": FORMATS, "threshold": 0.1, "batch_size": 2})
    return lambda run, *more: ["run", data, "-o", run, *options, *more]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, job):
    folder = tmp_path_factory.mktemp("unbroken")
    assert run_child(job(folder / "run"), folder / "log") == 0, (folder / "log").read_text()
    return folder


def points(log, stage, count, seed):
    within = [
        at for at, (_, path) in enumerate(events(log)) if any(m in path for m in STAGES[stage])
    ]
    return random.Random(f"{stage} {seed}").sample(within, count)


def stored_scores(run):
    tables = [*run.glob("work/captions/*/0*.parquet"), *run.glob("work/scores/*/0*.parquet")]
    return {path: path.stat().st_mtime_ns for path in tables}


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("fault", EXIT_CODES)
def test_the_same_command_finishes_with_the_same_bytes(job, unbroken, tmp_path, stage, fault):
    for at in points(unbroken / "log", stage, 3 if fault == "SIGKILL" else 1, fault):
        run, log = tmp_path / f"run-{at}", tmp_path / "log"
        assert run_child(job(run), log, fault, at) == EXIT_CODES[fault], log.read_text()
        assert "Traceback" not in log.read_text()
        finished = stored_scores(run)
        assert run_child(job(run), log) == 0, log.read_text()
        assert results(run) == results(unbroken / "run")
        assert len(stored_scores(run)) == 6
        assert len(finished) == 6 or stage not in ("select", "export")
        assert finished.items() <= stored_scores(run).items(), "finished work was done again"


def test_a_kill_while_one_selection_replaces_another(job, unbroken, tmp_path):
    change, log = ("--policy", "best", "--repack", 2), tmp_path / "log"
    changed = shutil.copytree(unbroken / "run", tmp_path / "changed")
    assert run_child(job(changed, *change), log) == 0
    removals = [at for at, (event, _) in enumerate(events(log)) if event == "os.remove"]
    back = ("--policy", "both", "--repack", 0)
    for number, at in enumerate(random.Random(0).sample(removals, 6)):
        run = shutil.copytree(unbroken / "run", tmp_path / f"run-{at}")
        assert run_child(job(run, *change), log, "SIGKILL", at) == -signal.SIGKILL
        then, expected = (change, changed) if number % 2 else (back, unbroken / "run")
        assert run_child(job(run, *then), log) == 0
        assert results(run) == results(expected)


def test_a_write_that_fails_halfway_publishes_nothing(job, unbroken, run, tmp_path):
    assert run_child(job(run), tmp_path / "log", limits={resource.RLIMIT_FSIZE: 10_000}) == 1
    assert (
        "File too large"
        in json.loads((run / "summary.json").read_text())["shards_failed"]["00.tar"]
    )
    assert not (run / "webdataset/00000.tar").exists()
    assert run_child(job(run), tmp_path / "log") == 0
    assert results(run) == results(unbroken / "run")


def test_a_storage_error_fails_the_shard_and_drops_no_sample(tmp_path, run, models, monkeypatch):
    for seed in range(4):
        write(tmp_path / f"photos/{seed}.jpg", jpeg(seed))
    read_bytes = Location.read_bytes

    def flaky(location):
        if location.name == "3.jpg":
            raise OSError("Input/output error")
        return read_bytes(location)

    with monkeypatch.context() as patch:
        patch.setattr(Location, "read_bytes", flaky)
        summary = capfilt.run(tmp_path / "photos", run, shard_size=2, threshold=0, **models)
    assert (summary.samples_read, summary.samples_dropped) == (2, {})
    assert summary.shards_failed == {"photos#1": "OSError: Input/output error"}
    summary = capfilt.run(tmp_path / "photos", run)
    assert (summary.samples_kept, summary.shards_failed) == (4, {})


def test_what_is_over_a_limit_is_refused_under_a_memory_cap(tmp_path, run, models):
    small = [("bomb.png", png_claiming(60_000, 60_000)), ("big.png", png_claiming(12_000, 12_000))]
    small += [("wordy.jpg", jpeg(0)), ("wordy.txt", "word " * 10**6), ("good.jpg", jpeg(1))]
    header = tarfile.TarInfo("huge.jpg")
    header.size = 5 * 2**30
    with (tmp_path / "a.tar").open("wb") as sparse:
        sparse.write(header.tobuf())
        sparse.seek(header.size, 1)
        sparse.write(helpers.tar_bytes(small))
    header.type = tarfile.XHDTYPE
    write(tmp_path / "b.tgz", gzip.compress(header.tobuf() + bytes(1024)))

    arguments = ["run", tmp_path, "-o", run, "--threshold=0", *helpers.flags(models)]
    assert run_child(arguments, tmp_path / "log", limits={resource.RLIMIT_DATA: 4 * 10**9}) == 1
    summary = json.loads((run / "summary.json").read_text())
    assert summary["samples_kept"] == 1
    assert summary["samples_dropped"] == {
        "file over --max-member-bytes": 1,
        "image over --max-pixels": 2,
        "text over --max-text-length": 1,
    }
    assert "a header of 5368709120 bytes" in summary["shards_failed"]["b.tgz"]


IMAGES = {"good": jpeg, "cut": lambda seed: jpeg(seed)[:300], "empty": lambda _: b"", "none": None}
TEXTS = {"good": b"a red dog", "empty": b"", "latin": b"caf\xe9", "long": b"a" * 999, "none": None}


@pytest.mark.parametrize("seed", range(24))
def test_every_sample_is_accounted_for(tmp_path, run, models, seed):
    rng = random.Random(seed)
    layout, samples, members = (
        rng.choice(["tar", "tgz", "folder"]),
        {"sound": True},
        [("sound.jpg", jpeg(0)), ("sound.txt", "a cat")],
    )
    for index in range(rng.randint(1, 25)):
        key, image = f"s{index}.v{rng.randint(1, 2)}", rng.choices([*IMAGES], [4, 1, 1, 1])[0]
        text = rng.choices([*TEXTS], [4, 1, 1, 1, image != "none"])[0]
        samples[key] = image == "good" and text not in ("latin", "long")
        members += [(f"{key}.jpg", IMAGES[image](index))] if IMAGES[image] else []
        members += [(f"{key}.txt", TEXTS[text])] if text != "none" else []
    if layout == "folder":
        for name, data in members:
            write(tmp_path / "in" / name, data)
    elif layout == "tar":
        write_tar(tmp_path / "in/a.tar", rng.sample(members, len(members)))
    else:
        write(tmp_path / "in/a.tgz", gzip.compress(helpers.tar_bytes(members)))
    options = {
        "policy": rng.choice(["both", "web-else-synthetic", "best", "web", "synthetic"]),
        "threshold": rng.choice([0, 0.2, 0.5, 1]),
        "num_captions": rng.randint(1, 3),
        "batch_size": rng.randint(1, 9),
        "shard_size": rng.randint(2, 30),
        "repack": rng.randint(0, 5),
    }

    summary = capfilt.run(tmp_path / "in", run, max_text_length=500, **options, **models)
    rows = decisions(run)
    assert {row["key"].removesuffix(".jpg"): row["itm"] is not None for row in rows} == samples
    assert summary.samples_read == len(samples) == len({(r["shard"], r["position"]) for r in rows})
    assert summary.samples_read == summary.samples_kept + sum(summary.samples_dropped.values())
    assert all(row["kept"] != bool(row["reason"]) for row in rows)
    written = helpers.tar_samples(run / "webdataset")
    assert Counter(s["json"]["key"] for s in written) == Counter(
        r["key"] for r in rows if r["kept"]
    )
    assert summary.pairs_written == len(written)
