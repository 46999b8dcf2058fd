"""The commands. Each calls the API, shows its result and sets the exit status."""

import json
from dataclasses import asdict
from importlib.metadata import version
from typing import Annotated, Any

import typer

from capfilt import api
from capfilt import config as settings
from capfilt.cli import views
from capfilt.cli.console import complain, out, plain, progress_bars
from capfilt.cli.flags import with_flags
from capfilt.formats.writers import WRITERS
from capfilt.stages.status import Status
from capfilt.stages.summary import Summary

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
eval_app = typer.Typer(help="Measure a model.")
finetune_app = typer.Typer(help="Train a model on trusted pairs.")
app.add_typer(eval_app, name="eval")
app.add_typer(finetune_app, name="finetune")

Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...", help="Tars, Parquet files, folders or manifests; globs, ranges or URLs."
    ),
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="The run directory.")]
NewRun = Annotated[str, typer.Option("--output", "-o", metavar="RUN", help="The run directory.")]
Config = Annotated[
    str | None, typer.Option("--config", metavar="FILE.toml", help="A recipe. Flags override it.")
]
Prune = Annotated[bool, typer.Option("--prune", help="Remove the results of shards not named now.")]
Show = Annotated[int, typer.Option("--show", min=0, help="Print so many samples' texts and fates.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")]


@app.callback(invoke_without_command=True)
def capfilt(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Clean image-text datasets: caption every image, and keep the texts that match it."""
    if show_version:
        out.print(f"capfilt {version('capfilt')}")
        raise typer.Exit
    if not context.invoked_subcommand:
        typer.echo(context.get_help())
        raise typer.Exit(2)


@app.command()
@with_flags(settings.Settings)
def run(
    inputs: Inputs,
    output: NewRun,
    config: Config = None,
    prune: Prune = False,
    show: Show = 0,
    **options: Any,
) -> None:
    """Do all stages. Run it again to resume."""
    with progress_bars() as progress:
        summary = api.run(inputs, output, config=config, prune=prune, progress=progress, **options)
    end_with_summary(summary, output, show)


@app.command()
@with_flags(settings.Settings)
def plan(
    inputs: Inputs, output: NewRun, config: Config = None, prune: Prune = False, **options: Any
) -> None:
    """List the shards, and record the settings for the later stages."""
    views.show_status(api.plan(inputs, output, config=config, prune=prune, **options))


@app.command()
@with_flags(settings.CaptionSettings, settings.ReadSettings, settings.WorkerSettings)
def caption(run: Run, config: Config = None, **options: Any) -> None:
    """Write synthetic captions."""
    with progress_bars() as progress:
        result = api.caption(run, config=config, progress=progress, **options)
    end_with_status(result, unfinished=bool(result.failed))


@app.command()
@with_flags(settings.ScoreSettings, settings.ReadSettings, settings.WorkerSettings)
def score(run: Run, config: Config = None, **options: Any) -> None:
    """Score the web texts, and the synthetic captions if there are any."""
    with progress_bars() as progress:
        result = api.score(run, config=config, progress=progress, **options)
    end_with_status(result, unfinished=bool(result.failed or result.pending))


@app.command()
@with_flags(settings.SelectSettings)
def select(run: Run, config: Config = None, show: Show = 0, **options: Any) -> None:
    """Decide what to keep, from the stored scores."""
    with progress_bars() as progress:
        summary = api.select(run, config=config, progress=progress, **options)
    end_with_summary(summary, run, show)


@app.command()
@with_flags(settings.ExportSettings, settings.HumanSettings)
def export(run: Run, config: Config = None, **options: Any) -> None:
    """Write what is kept."""
    with progress_bars() as progress:
        summary = api.export(run, config=config, progress=progress, **options)
    end_with_summary(summary, run)


@app.command()
def status(run: Run, as_json: AsJson = False) -> None:
    """Show done, pending and failed shards, with the rate and the time left."""
    result = api.status(run)
    print_json(result) if as_json else views.show_status(result)


@app.command()
@with_flags(settings.InputSettings)
def inspect(inputs: Inputs, config: Config = None, as_json: AsJson = False, **options: Any) -> None:
    """Show what would be read: layout, fields, first samples and problems."""
    result = api.inspect(inputs, config=config, **options)
    print_json(result) if as_json else views.show_inspection(result)
    for error in result.errors:
        complain("error", error)
    raise typer.Exit(1 if result.errors else 0)


@app.command()
@with_flags(settings.BenchSettings)
def bench(
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[INPUT]...", help="Built-in photos, if none.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="A new folder to keep the timed runs in.")
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Measure images a second, beside plain transformers on the same machine."""
    with progress_bars() as progress:
        result = api.bench(inputs or (), output, config=config, progress=progress, **options)
    print_json(result) if as_json else views.show_benchmark(result)


@eval_app.command("filter")
@with_flags(settings.EvalSettings)
def eval_filter(
    inputs: Inputs, config: Config = None, as_json: AsJson = False, **options: Any
) -> None:
    """Measure a filter's AUC and keep rates, on true texts and wrong ones."""
    with progress_bars() as progress:
        result = api.eval_filter(inputs, config=config, progress=progress, **options)
    print_json(result) if as_json else views.show_evaluation(result)


@finetune_app.command("filter")
@with_flags(settings.FinetuneSettings)
def finetune_filter(
    inputs: Inputs,
    output: Annotated[str, typer.Option("--output", "-o", help="The folder for the new filter.")],
    config: Config = None,
    **options: Any,
) -> None:
    """Train an adapter filter. Run it again to resume."""
    with progress_bars() as progress:
        metrics = api.finetune_filter(inputs, output, config=config, progress=progress, **options)
    out.print(", ".join(f"{name} {value:.4g}" for name, value in metrics.items()), soft_wrap=True)
    out.print(plain(f"Use it with --filter {output}"), soft_wrap=True)


def print_json(result: Any) -> None:
    typer.echo(json.dumps(asdict(result), indent=2))


def end_with_status(result: Status, unfinished: bool) -> None:
    views.show_status(result)
    raise typer.Exit(1 if unfinished else 0)


def end_with_summary(summary: Summary, run: str, show: int = 0) -> None:
    if show:
        views.show_decisions(api.decisions(run), show)
    views.show_summary(summary)
    if part := summary.settings.get("part"):
        out.print(f"That is part {part}. When all have ended, run this again without --part.")
    elif summary.pairs_written:
        for format in summary.settings["format"]:
            out.print(
                plain(f"{run.rstrip('/')}/{format}  {WRITERS[format].hint}".rstrip()),
                soft_wrap=True,
            )
    elif summary.complete and summary.pairs_kept:
        out.print("`capfilt export` writes this selection.")
    elif summary.complete:
        complain("warning", "nothing was kept; try a lower --threshold or another --policy")
    raise typer.Exit(0 if summary.complete else 1)
