"""`capfilt check-device`, and its table in Markdown."""

import re
from typing import TYPE_CHECKING, Any

import typer

from capfilt.api import checking
from capfilt.cli.app import AsJson, app
from capfilt.cli.console import out, print_json, progress_bars
from capfilt.cli.flags import with_flags
from capfilt.display import plain
from capfilt.settings.checking import DeviceCheckSettings

if TYPE_CHECKING:
    from capfilt.speed.device_check import BackendCheck, DeviceCheck

LONGEST_PROBLEM = 300


@app.command()
@with_flags(DeviceCheckSettings)
def check_device(as_json: AsJson = False, **options: Any) -> None:
    """Check every backend on a GPU against the CPU. Prints Markdown, with timings."""
    with progress_bars() as progress:
        result = checking.check_device(progress=progress, **options)
    print_json(result) if as_json else out.print("\n".join(markdown(result)), soft_wrap=True)
    if result.failed:
        raise typer.Exit(1)


def markdown(result: "DeviceCheck") -> list[str]:
    weights = "random" if result.random_weights else "trained"
    return [
        f"{result.machine}. On `{result.device}` in {result.precision}, with {weights} weights, "
        f"against fp32 on the CPU, on {result.samples} photos.",
        "",
        f"| backend | difference in fp32 | in {result.precision} | same captions | batch size "
        "| images a second | result |",
        "|---|---:|---:|---:|---:|---:|---|",
        *(row(name, check, result.samples) for name, check in result.backends.items()),
    ]


def row(name: str, check: "BackendCheck", samples: int) -> str:
    figures = [
        (check.fp32_difference, "{:.1e}"),
        (check.difference, "{:.1e}"),
        (check.same_captions, f"{{}} of {samples}"),
        (check.batch_size, "{}"),
        (check.images_per_second, "{:,.2f}"),
    ]
    cells = ["" if value is None else style.format(value) for value, style in figures]
    problem = re.sub(r"[\\|`*_<\[]", r"\\\g<0>", plain(check.problem or "", LONGEST_PROBLEM))
    return f"| {' | '.join([name, *cells, f'**failed**: {problem}' if problem else 'ok'])} |"
