"""Recipes: settings in a TOML file."""

import tomllib
from pathlib import Path
from typing import Any

from capfilt.errors import UsageError, describe
from capfilt.settings.group import PathLike


def read_recipe(path: PathLike | None) -> dict[str, Any]:
    """A TOML file's settings. Keys are the flags' names, with dashes or underscores."""
    if path is None:
        return {}
    try:
        recipe = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"can't read the recipe {path} as UTF-8 TOML ({describe(error)})"
        ) from None
    return underscored(recipe)


def underscored(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key.replace("-", "_"): underscored(value) if isinstance(value, dict) else value
        for key, value in table.items()
    }
