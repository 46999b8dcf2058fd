"""Over random commands, kills and damage, output is never lost and one run mends everything."""

import io
import json
import os
import random
import shutil
import tarfile
from contextlib import contextmanager, suppress
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import capfilt
from tests import helpers
from tests.helpers import jpeg, results, write
from tests.own_models import INSTANT

FORMATS = ["webdataset", "folder"]
SEEDS = range(12)
# A web text passes at 0.5 if it names the picture's colour, so those of the second tar never do.
TEXTS = {seed: "green" if seed in (2, 3) else "red or blue" for seed in SEEDS}
RULES = [
    {"threshold": 0, "policy": "both"},
    {"threshold": 0, "policy": "best"},
    {"threshold": 0.5, "policy": "web"},
    {"threshold": 0, "policy": "web", "drop_duplicates": True},
]
MANNERS = [{"repack": 0}, {"repack": 0, "trigger": "sks"}, {"repack": 3}, {"repack": 7}]
STEPS = 14


class Killed(BaseException):
    pass


@contextmanager
def killed_after(changes):
    """From then on nothing on disk changes, so no clean-up happens either."""
    left = [changes]

    def guarded(change):
        def guard(path, *arguments, **options):
            if os.path.basename(path) != "lock":
                left[0] -= 1
                if left[0] < 0:
                    raise Killed
            return change(path, *arguments, **options)

        return guard

    with (
        suppress(Killed),
        mock.patch("os.replace", guarded(os.replace)),
        mock.patch("os.remove", guarded(os.remove)),
    ):
        yield


def write_inputs(folder):
    """Returns the file that holds each picture."""
    homes = {}
    for seeds in ([0, 1], [2, 3], [4, 5]):
        members = [m for s in seeds for m in [(f"{s}.jpg", jpeg(s)), (f"{s}.txt", TEXTS[s])]]
        homes |= dict.fromkeys(seeds, helpers.write_tar(folder / f"{seeds[0]}.tar", members))
    rows = [{"jpg": jpeg(seed), "caption": TEXTS[seed]} for seed in (6, 7, 8)]
    pq.write_table(pa.Table.from_pylist(rows), folder / "a.parquet")
    homes |= dict.fromkeys((6, 7, 8), folder / "a.parquet")
    for seed in (9, 10, 11):
        homes[seed] = write(folder / f"photos/{seed}.jpg", jpeg(seed))
        write(folder / f"photos/{seed}.txt", TEXTS[seed])
    return {jpeg(seed): home for seed, home in homes.items()}


def pictures_in(run, format, count_staged=True):
    """A swap that a kill has cut short has the rest of its files still staged."""
    files, staged = list(run.glob(f"{format}/*")), run / "work/staged" / format
    with suppress(OSError, ValueError):
        json.loads((staged / "swap.json").read_bytes())
        files += staged.glob("files/*") if count_staged else []
    found = {file.read_bytes() for file in files if file.suffix == ".jpg"}
    for file in files:
        data = io.BytesIO(file.read_bytes())
        with suppress(tarfile.TarError), tarfile.open(fileobj=data, mode="r:") as tar:
            found |= {tar.extractfile(m).read() for m in tar if m.name.endswith(".jpg")}
    return found


def damage(file, rng):
    data, way = file.read_bytes(), rng.choice(["remove", "cut", "cut", "empty", "page", "zeros"])
    # In RUN/folder, only what no person would do: test_histories.py has their edits.
    if file.parent.name == "folder" and file.parents[1].name == "run":
        harmless = {".jpg": ("cut", "empty", "page", "zeros")}.get(file.suffix)
        way = way if way in (harmless or ("remove", "empty", "zeros")) else "empty"
    if way == "remove":
        file.unlink()
    elif way == "zeros":
        file.write_bytes(bytes(len(data)))
    elif way == "page" and file.suffix != ".md":  # That would be an edit.
        file.write_bytes(b"<html>Sign in</html>")
    else:  # A tar's second half may be all padding.
        most = len(data) // 2 if file.suffix == ".jpg" else min(len(data), 1500)
        file.write_bytes(data[: rng.randrange(most or 1) * (way == "cut")])


class World:
    def __init__(self, folder, seed):
        self.rng, self.data, self.run = random.Random(seed), folder / "data", folder / "run"
        self.homes = write_inputs(self.data)
        self.originals = {file: file.read_bytes() for file in self.homes.values()}
        self.is_staging_damaged = False
        self.story, self.may_drop = [], set()

    def options(self):
        rules, manner = self.rng.choice(RULES), self.rng.choice(MANNERS)
        if rules["threshold"]:
            self.may_drop = {jpeg(2), jpeg(3)}
        plain = {"drop_duplicates": False, "trigger": "", "format": FORMATS, "shard_size": 2}
        return INSTANT | plain | rules | manner | {"salvage": self.rng.random() < 0.2}

    def command(self):
        name = self.rng.choice(["run", "run", "run", "export", "export", "plan", "score", "select"])
        arguments = (self.data, self.run) if name in ("run", "plan") else (self.run,)
        options, changes = self.options(), self.rng.choice([10**9, self.rng.randrange(90)])
        self.story.append((name, options, changes))
        before = {
            format: pictures_in(self.run, format, not self.is_staging_damaged) for format in FORMATS
        }
        with suppress(capfilt.CapfiltError), killed_after(changes):
            getattr(capfilt, name)(*arguments, **options)
        for format in FORMATS:
            lost = (before[format] & self.homes.keys()) - pictures_in(self.run, format)
            unwanted = {picture for picture in self.may_drop if self.is_intact(picture)}
            assert not {self.homes[picture].name for picture in lost - unwanted}, format

    def is_intact(self, picture):
        file = self.homes[picture]
        return file.exists() and file.read_bytes() == self.originals[file]

    def damage_input(self):
        self.damage_one([file for file in self.originals if file.exists()])

    def damage_own_file(self):
        folders = sorted({file.parent for file in self.run.rglob("*") if file.is_file()})
        folder = self.rng.choice(folders)
        self.is_staging_damaged |= "staged" in folder.parts
        self.damage_one([f for f in sorted(folder.iterdir()) if f.is_file() and f.name != "lock"])

    def damage_one(self, files):
        if files:
            self.story.append(file := self.rng.choice(files))
            damage(file, self.rng)

    def restore_inputs(self):
        self.story.append("restore")
        for file, data in self.originals.items():
            if not file.exists() or file.read_bytes() != data:
                file.write_bytes(data)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CAPFILT_MISHAPS", 25))))
def test_output_is_never_lost_and_one_run_mends_all(tmp_path, seed):
    world = World(tmp_path, seed)
    capfilt.run(world.data, world.run, **world.options())
    steps = [world.command, world.damage_input, world.damage_own_file, world.restore_inputs]
    try:
        for step in world.rng.choices(steps, [5, 1.5, 3, 1], k=STEPS):
            step()
            with suppress(capfilt.UsageError):
                capfilt.status(world.run)
        world.restore_inputs()
        options = world.options()
        assert capfilt.run(world.data, world.run, **options).complete
        capfilt.run(world.data, tmp_path / "clean", **options)
        assert results(world.run) == results(tmp_path / "clean")
        assert capfilt.verify(world.run).problems == {}
    finally:
        print(*world.story, sep="\n")
    shutil.rmtree(tmp_path)
