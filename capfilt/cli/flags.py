"""Makes a command's flags from the settings that it takes."""

import inspect
from collections.abc import Callable
from dataclasses import Field
from functools import wraps
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from capfilt.settings import captioning, exporting, reading, running, scoring, selecting, training
from capfilt.settings.group import SettingsGroup, flag

Command = Callable[..., None]

PANELS: dict[type[SettingsGroup], str] = {
    reading.InputSettings: "Reading",
    running.InferenceSettings: "Running the models",
    running.CacheSettings: "Running the models",
    running.WorkerSettings: "Sharing the work",
    captioning.CaptionSettings: "Captioning",
    captioning.CandidateSettings: "Captioning",
    captioning.ServerSettings: "A captioning server",
    scoring.ScoringSettings: "Scoring",
    selecting.SelectSettings: "Selecting",
    exporting.ExportSettings: "Writing",
    reading.HumanSettings: "The trusted set",
    training.StartSettings: "The model",
    training.StreamSettings: "Batches and noise",
    training.LoopSettings: "The loop",
    training.MatchingSettings: "ITC and ITM",
}


def with_flags(*groups: type[SettingsGroup]) -> Callable[[Command], Command]:
    """The command's `**options` receives the flags that were given, and no defaults: those must not
    override a recipe, or what the run has recorded."""

    def decorate(command: Command) -> Command:
        flags = {s.name: parameter(s, holder) for group in groups for s, holder in group.declared()}
        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]

        @wraps(command)
        def with_given(**values: Any) -> None:
            command(**{k: v for k, v in values.items() if k not in flags or v not in (None, [])})

        parameters = [*own, *flags.values()]
        with_given.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_given.__annotations__ = {p.name: p.annotation for p in parameters}
        return with_given

    return decorate


def parameter(spec: Field[Any], group: type[SettingsGroup]) -> inspect.Parameter:
    kind: Any = spec.type
    name = flag(spec.name)
    repeatable = get_origin(kind) is tuple
    if repeatable or type(None) in get_args(kind):
        kind = get_args(kind)[0]
    help = spec.metadata["help"]
    if get_origin(kind) is Literal:
        help, kind = f"{help} One of {', '.join(get_args(kind))}.", str
    default = ", ".join(spec.default) if isinstance(spec.default, tuple) else spec.default
    if default not in (None, "") and kind is not bool:
        help = f"{help} Default: {default!r}."
    home = next(b for b in reversed(group.__mro__) if spec.name in inspect.get_annotations(b))
    panel = next((title for within, title in PANELS.items() if issubclass(within, home)), None)
    option = typer.Option(
        f"{name}/--no-{name[2:]}" if kind is bool else name,
        help=help,
        show_default=False,
        rich_help_panel=panel,
    )
    annotation = Annotated[(list[kind] if repeatable else kind) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        spec.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
