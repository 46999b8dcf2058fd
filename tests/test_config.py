from typing import get_type_hints

import pytest

from capfilt import config, options
from capfilt.config import FinetuneSettings, Settings, read_recipe
from capfilt.errors import UsageError
from tests.helpers import ROOT, write


@pytest.mark.parametrize(
    ("keywords", "groups"),
    [
        (options.Options, [Settings]),
        (options.InputOptions, [config.InputSettings]),
        (
            options.CaptionOptions,
            [config.CaptionSettings, config.ReadSettings, config.WorkerSettings],
        ),
        (options.ScoreOptions, [config.ScoreSettings, config.ReadSettings, config.WorkerSettings]),
        (options.SelectOptions, [config.SelectSettings]),
        (options.ExportOptions, [config.ExportSettings, config.HumanSettings]),
        (options.EvalOptions, [config.EvalSettings]),
        (options.BenchOptions, [config.BenchSettings]),
        (options.FinetuneOptions, [FinetuneSettings]),
    ],
)
def test_the_typed_keywords_are_the_settings(keywords, groups):
    assert set(get_type_hints(keywords)) == {n for group in groups for n in get_type_hints(group)}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"treshold": 0.4}, "unknown setting 'treshold'; did you mean 'threshold'"),
        ({"threshold": 50}, "--threshold must be at most 1"),
        ({"threshold": float("nan")}, "--threshold must be a number"),
        ({"threshold": "0,5"}, "--threshold must be a number"),
        ({"seed": True}, "--seed must be a whole number"),
        ({"top_p": 0}, "--top-p must be above 0"),
        ({"format": ["tar"]}, "--format must be one of webdataset, parquet"),
        ({"format": []}, "at least one"),
        ({"encoding": "base64"}, "unknown --encoding"),
        *(({"part": part}, "--part must be I/N") for part in ("3/2", "1", "0/0", "-1/2", "a/b")),
        ({"min_length": 40}, "over --max-length"),
        ({"decoding": "greedy", "num_captions": 2}, "one result"),
        ({"policy": "synthetic", "num_captions": 0}, "keep nothing"),
        ({"format": "folder", "text_only": True}, "--text-only"),
    ],
)
def test_mistakes_are_named(values, message):
    with pytest.raises(UsageError, match=message):
        Settings.build(values)


def test_a_recipe_as_notepad_saves_it(tmp_path):
    recipe = write(
        tmp_path / "r.toml", '\ufefftop-k = 5\r\nnum_captions = 2\r\nformat = "parquet"\r\n'
    )
    settings = Settings.build(read_recipe(recipe), {"top_k": 7})
    assert (settings.top_k, settings.num_captions, settings.format) == (7, 2, ("parquet",))


@pytest.mark.parametrize("data", [b"threshold = ", "seed = 1".encode("utf-16")])
def test_a_broken_recipe_is_named(tmp_path, data):
    with pytest.raises(UsageError, match=r"r\.toml as UTF-8 TOML"):
        read_recipe(write(tmp_path / "r.toml", data))


@pytest.mark.parametrize("path", sorted((ROOT / "pipelines").glob("*.toml")), ids=lambda p: p.name)
def test_the_shipped_recipes_are_valid(path):
    recipe = read_recipe(path)
    settings = (FinetuneSettings if "adapter" in recipe else Settings).build(recipe)
    assert recipe.keys() <= vars(settings).keys()


def test_every_setting_is_in_the_manual():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    names = (
        get_type_hints(Settings)
        | get_type_hints(FinetuneSettings)
        | get_type_hints(config.EvalSettings)
        | get_type_hints(config.BenchSettings)
    )
    assert [name for name in names if config.flag(name) not in manual] == []
