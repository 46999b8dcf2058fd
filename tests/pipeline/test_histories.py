"""Whatever a run has been through, it ends with the output of a fresh run."""

import json
import os
import random
import shutil
from contextlib import suppress

import pytest

import capfilt
from capfilt.io.images import checksum
from tests.helpers import jpeg, snapshot, tar_samples, write, write_tar
from tests.own_models import INSTANT
from tests.pipeline.test_corrections import correct, line
from tests.pipeline.test_random_mishaps import killed_after

# The first value of each is the usual one. Texts and pictures repeat, so the rules meet ties.
SETTINGS = {
    "policy": ["both", "best", "web", "web-else-synthetic"],
    "caption_when": ["always", "needed"],
    "num_captions": [1, 2],
    "min_side": [0, 0, 31],
    "max_repeats": [0, 1, 2],
    "drop_duplicates": [False, True],
    "one_per_image": [False, True],
    "trigger": ["", "sks"],
    "template": ["", "", "{trigger}, {text}, {caption}"],
    "repack": [0, 3],
    "seed": [0, 1],
}
CUTS = [{"threshold": 0}, {"threshold": 0.5}, {"keep_fraction": 0.6}]
FIXED = {"format": ["folder", "webdataset"], "keep_names": True, "shard_size": 3, "batch_size": 1}
TEXTS = ["red or blue", "a blue or red dog", "green", None]
STEPS = 10


class History:
    def __init__(self, folder, seed, models):
        self.rng, self.data, self.run = random.Random(seed), folder / "data", folder / "run"
        self.folder, self.story = self.run / "folder", []
        self.options = models | FIXED | {name: values[0] for name, values in SETTINGS.items()}
        self.cut = CUTS[0]
        for _ in range(6):
            self.add_input()
        capfilt.run(self.data, self.run, **self.options, **self.cut)

    def finish(self, run=None):
        summary = capfilt.run(self.data, run or self.run, prune=True, **self.options, **self.cut)
        assert summary.complete
        return summary

    def add_input(self):
        name, seed = f"{self.rng.randrange(40):02d}", self.rng.randrange(8)
        text = self.rng.choice(TEXTS)
        members = [(f"{name}.jpg", jpeg(seed)), *([(f"{name}.txt", text)] if text else [])]
        self.story.append(("add", name, seed, text))
        if self.rng.random() < 0.35:
            write_tar(self.data / f"{name}{self.rng.choice(['-train', '-test'])}.tar", members)
        else:
            for file, content in members:
                write(self.data / "10_dog" / file, content)

    def remove_input(self):
        files = sorted([*self.data.glob("*.tar"), *self.data.glob("*/*.jpg")])
        if len(files) > 2:
            self.story.append(("remove", file := self.rng.choice(files)))
            file.unlink()
            file.with_suffix(".txt").unlink(missing_ok=True)

    def change_settings(self):
        for name in self.rng.sample(sorted(SETTINGS), 3):
            self.options[name] = self.rng.choice(SETTINGS[name])
        self.cut = self.rng.choice(CUTS)
        self.story.append(("set", {name: self.options[name] for name in SETTINGS}, self.cut))

    def command(self):
        name = self.rng.choice(["run", "run", "plan", "caption", "score", "select", "export"])
        places = (self.data, self.run) if name in ("run", "plan") else (self.run,)
        prune = {"prune": True} if name in ("run", "plan", "export") else {}
        changes = self.rng.choice([10**9, self.rng.randrange(60)])
        self.story.append((name, changes))
        with suppress(capfilt.CapfiltError), killed_after(changes):
            getattr(capfilt, name)(*places, **prune, **self.options, **self.cut)

    def correct(self):
        self.story.append(
            said := line(self.rng.randrange(8), self.rng.choice(["drop", "keep", "undo"]))
        )
        correct(self.run, said)

    def edit(self):
        """One act in an up-to-date folder. The export that follows must leave it as it is."""
        self.finish()
        if len(pictures := sorted(self.folder.rglob("*.jpg"))) < 2:
            return
        file, act = self.rng.choice(pictures), self.rng.choice(["text", "delete", "rename", "move"])
        self.story.append((act, file))
        word = f"mine{len(self.story)}"
        if act == "text":
            write(file.with_suffix(".txt"), f"{self.options['trigger']}, {word}".lstrip(", "))
        elif act == "move" and file.parent.name not in ("folder", "train", "test"):
            file.parent.rename(file.parent.with_name(word))
        else:
            for old in (file, file.with_suffix(".txt")):
                old.unlink() if act == "delete" else old.rename(old.with_stem(word))
        wanted = self.pairs(self.run)
        with suppress(capfilt.CapfiltError), killed_after(self.rng.randrange(60)):
            capfilt.export(self.run)
        capfilt.export(self.run)
        assert self.pairs(self.run) == wanted

    @staticmethod
    def pairs(run):
        files = snapshot(run / "folder", "**/*.jpg", "**/*.txt")
        pictures = (name for name in files if name.endswith(".jpg"))
        return {name: (checksum(files[name]), files[f"{name[:-4]}.txt"]) for name in pictures}


def samples(run):
    """Without the numbers that a shard keeps from the day when it was planned."""
    numbered = dict.fromkeys(("id", "shard", "position"))
    splits = (run / "webdataset").glob("**/")
    found = (
        (at.name, s["json"] | numbered, checksum(s["jpg"]))
        for at in splits
        for s in tar_samples(at)
    )
    return sorted(json.dumps(sample) for sample in found)


def seeds(usual):
    return range(int(os.environ.get("CAPFILT_HISTORIES", usual)))


def live_and_compare(folder, seed, models):
    history = History(folder, seed, models)
    steps = [history.add_input, history.remove_input, history.change_settings]
    steps += [history.command, history.correct, history.edit]
    try:
        for step in history.rng.choices(steps, [2, 1, 2, 3, 1, 2], k=STEPS):
            step()
        lived, fresh = history.finish(), folder / "fresh"
        fresh.mkdir()
        with suppress(FileNotFoundError):
            shutil.copy(history.run / "corrections.jsonl", fresh)
        assert lived.pairs_written == history.finish(fresh).pairs_written
        assert samples(history.run) == samples(fresh)
        assert history.pairs(history.run) == history.pairs(fresh)
        assert capfilt.verify(history.run).problems == {}
        assert not (history.run / "work/edited").exists()
    finally:
        print(*history.story, sep="\n")


@pytest.mark.parametrize("seed", seeds(12))
def test_a_history_ends_like_a_fresh_run(tmp_path, seed):
    live_and_compare(tmp_path, seed, INSTANT)


@pytest.mark.parametrize("seed", seeds(4))
def test_with_a_sampling_captioner_too(tmp_path, captioner, seed):
    models = INSTANT | {"captioner": captioner, "device": "cpu", "min_length": 5, "max_length": 10}
    live_and_compare(tmp_path, f"sampled {seed}", models)
