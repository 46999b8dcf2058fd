"""The two sizes of help, and flags that are given twice."""

import re
import shlex

import pytest
import typer
from typer.core import TyperOption

from capfilt import UsageError
from capfilt.cli.main import app
from capfilt.cli.short_help import SHORT_HELP
from tests import helpers


def commands_of(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_of(command, f"{name} ")
        else:
            yield prefix + name, command


COMMANDS = dict(commands_of(typer.main.get_command(app)))


def options_of(name):
    return [option for option in COMMANDS[name].params if isinstance(option, TyperOption)]


def flags_in(help_text):
    return set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", help_text, re.MULTILINE))


def examples_of(name):
    return [shlex.split(line)[1:] for line in SHORT_HELP[name].examples if line[0] != "#"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_is_short_and_help_all_is_whole(cli, monkeypatch, name):
    for columns in ("80", "200"):
        monkeypatch.setenv("COLUMNS", columns)
        short = cli(*name.split(), "--help")
        assert short.status == 0
        assert len(short.out.splitlines()) <= 80
        assert max(map(len, short.out.splitlines())) <= 80
    every = {option.opts[0] for option in options_of(name)}
    assert flags_in(cli(*name.split(), "--help-all").out) == every
    assert ("--help-all" in short.out) == (flags_in(short.out) != every) == (name in SHORT_HELP)


@pytest.mark.parametrize("name", SHORT_HELP)
def test_the_short_help_has_its_flags_and_examples_that_parse(cli, name):
    shown = cli(*name.split(), "--help").out
    assert set(SHORT_HELP[name].flags.split()) <= flags_in(shown)
    assert all(f"  {line}\n" in shown for line in SHORT_HELP[name].examples)
    words = name.split()
    for example in examples_of(name):
        assert example[: len(words)] == words
        COMMANDS[name].make_context(name, example[len(words) :])


def test_the_examples_of_run_work(cli, tmp_path, monkeypatch, models):
    monkeypatch.chdir(tmp_path)
    helpers.write_shards(tmp_path / "shards")
    helpers.write(tmp_path / "photos/a.jpg", helpers.jpeg(0))
    for example in examples_of("run"):
        outcome = cli(*example, *helpers.flags(models), "--threshold=0")
        assert outcome.status == 0, outcome.err
    assert (tmp_path / "clean/report.html").exists()
    assert (tmp_path / "captioned/folder/a.txt").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--filter a --filter b", "--filter takes one value, not 'a' and 'b'"),
        ("--output=other", "--output/-o takes one value, not 'run' and 'other'"),
        ("--config a --config=b", "--config takes one value, not 'a' and 'b'"),
        ("--limit 1 --limit 2 --limit 1", "--limit takes one value, not '1' and '2'"),
        ("--threshold 0.3 --threshold 0.4", "--threshold takes one value, not '0.3' and '0.4'"),
        ("--trigger '' --trigger a", "--trigger takes one value, not '' and 'a'"),
        ("--fast --no-fast", "--fast and --no-fast contradict each other; give one"),
        ("--api-base http://me:pw@a --api-base b", "--api-base takes one value, not 'http://a"),
    ],
)
def test_a_second_value_is_refused_before_any_work(cli, data, monkeypatch, flags, message):
    monkeypatch.chdir(data.parent)
    outcome = cli("run", data, "-o", "run", *shlex.split(flags))
    assert (outcome.status, outcome.out, len(outcome.err.splitlines())) == (2, "", 1)
    assert outcome.err.startswith(f"error: {message}")
    assert list(data.parent.iterdir()) == [data]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_of_one_value_refuses_a_second(name):
    command = COMMANDS[name]
    arguments = ["x" for p in command.params if p.required and not isinstance(p, TyperOption)]
    arguments += [f"{option.opts[0]}=1" for option in options_of(name) if option.required]
    command.make_context(name, list(arguments))
    for option in options_of(name):
        flag = option.opts[0]
        if option.multiple or (option.is_flag and not option.secondary_opts):
            continue
        twice = [flag, *option.secondary_opts] if option.is_flag else [flag, "1", flag, "2"]
        with pytest.raises(UsageError, match=f"^{flag}[ /]"):
            command.make_context(name, arguments + twice)


@pytest.mark.parametrize(
    ("flags", "setting", "value"),
    [
        ("--threshold .3 --threshold 0.30", "threshold", 0.3),
        ("--fast --fast", "fast", True),
        ("--format parquet --format folder", "format", ("parquet", "folder")),
        ("--prompt --fast --no-fast", "prompt", "--fast"),
    ],
)
def test_what_is_no_second_value(flags, setting, value):
    parsed = COMMANDS["run"].make_context("run", ["x", "-o", "y", *flags.split()]).params[setting]
    assert (tuple(parsed) if isinstance(parsed, list) else parsed) == value
