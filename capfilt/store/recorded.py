"""What a run's state files hold, and how they are read."""

from dataclasses import dataclass, field
from typing import Any

from capfilt.errors import UsageError
from capfilt.io.storage import Location
from capfilt.records import Shard
from capfilt.settings.run import Settings
from capfilt.settings.running import Chooser
from capfilt.store.migrations import migrated
from capfilt.store.ownership import has_tables, is_capfilts
from capfilt.store.passes import Pass
from capfilt.store.statefiles import SPARE

STATE, PLAN = "run.json", "plan.json"


@dataclass(frozen=True)
class Recorded:
    """What `run.json` holds."""

    settings: Settings = field(default_factory=Settings)
    captions: Pass | None = None
    scores: Pass | None = None
    whole_samples: int | None = None
    pictures: dict[str, Pass] = field(default_factory=dict)
    precision_chooser: Chooser | None = None

    @staticmethod
    def parse(stored: dict[str, Any], root: Location) -> "Recorded":
        state = migrated(stored, root)
        captions, scores = (state.get(of) and Pass(**state[of]) for of in ("captions", "scores"))
        pictures = {name: Pass(**own) for name, own in state["pictures"].items()}
        try:
            settings = Settings.build(state["settings"])
        except UsageError as error:  # They were checked before they were recorded.
            raise ValueError(error) from None
        whole_samples, chooser = state.get("whole_samples"), state.get("precision_chooser")
        return Recorded(settings, captions, scores, whole_samples, pictures, chooser)


def parse_plan(rows: list[dict[str, Any]]) -> list[Shard]:
    def frozen(value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else value

    return [Shard(**{name: frozen(value) for name, value in row.items()}) for row in rows]


def is_run(root: Location) -> bool:
    """A start that was killed before it recorded its settings is none."""
    work = root / "work"
    has_state = (work / STATE).info() or (work / SPARE / STATE).info()
    return is_capfilts(work) if has_state else has_tables(work)


def listing(shard: Shard) -> str:
    return f"listings/{shard.stem}-{shard.version}.json"
