from typing import get_type_hints

import pytest

from capfilt import config, options
from capfilt.api.cycle import STEPS
from capfilt.config import Settings, read_recipe
from capfilt.errors import UsageError
from capfilt.settings import measuring as eval_config
from capfilt.settings import training as train_config
from tests.helpers import ROOT, write

PASS = [config.ReadSettings, config.WorkerSettings, config.CacheSettings]
KEYWORDS = {
    options.Options: [Settings],
    options.InputOptions: [config.InputSettings],
    options.CaptionOptions: [config.CaptionSettings, *PASS],
    options.ScoreOptions: [config.ScoringSettings, *PASS],
    options.SelectOptions: [config.SelectSettings],
    options.ExportOptions: [config.ExportSettings, config.HumanSettings],
    options.CalibrateOptions: [eval_config.CalibrateSettings],
    options.EvalOptions: [eval_config.EvalSettings],
    options.RetrievalEvalOptions: [eval_config.RetrievalEvalSettings],
    options.CaptionEvalOptions: [eval_config.CaptionEvalSettings],
    options.TargetEvalOptions: [eval_config.TargetEvalSettings],
    options.BenchOptions: [eval_config.BenchSettings],
    options.PretrainOptions: [train_config.PretrainSettings],
    options.CaptionerTuningOptions: [train_config.CaptionerTuningSettings],
    options.FilterTuningOptions: [train_config.FilterTuningSettings],
    options.BootstrapOptions: [train_config.BootstrapSettings],
}


@pytest.mark.parametrize(("keywords", "groups"), KEYWORDS.items())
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


@pytest.mark.parametrize("path", sorted(ROOT.glob("pipelines/**/*.toml")), ids=lambda p: p.name)
def test_the_shipped_recipes_are_valid(path):
    recipe = read_recipe(path)
    if "pretrain" in recipe:
        assert recipe.keys() - STEPS <= get_type_hints(options.BootstrapOptions).keys()
        for step in recipe.keys() & STEPS:
            assert recipe[step].keys() <= vars(STEPS[step].build(recipe[step])).keys()
        return
    kinds = {
        "pretrain": train_config.PretrainSettings,
        "captioner": train_config.CaptionerTuningSettings,
        "filter": train_config.FilterTuningSettings,
    }
    kind = next((kind for word, kind in kinds.items() if word in path.name), Settings)
    assert recipe.keys() <= vars(kind.build(recipe)).keys()


def test_every_setting_is_in_the_manual():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    manual = manual.replace("--no-", "--")
    names = {name for keywords in KEYWORDS for name in get_type_hints(keywords)}
    assert [name for name in names if config.flag(name) not in manual] == []
