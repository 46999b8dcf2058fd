"""`capfilt review`."""

import shlex
from contextlib import suppress
from typing import Annotated

import typer

from capfilt.api import reviewing as api
from capfilt.cli.app import Run, app
from capfilt.cli.console import out
from capfilt.display import plain
from capfilt.redaction import redacted
from capfilt.reviewing.server import DEFAULT_PORT

Port = Annotated[
    int,
    typer.Option(
        "--port", min=0, max=65535, metavar="N", help="The port on 127.0.0.1; 0 takes a free one."
    ),
]


@app.command()
def review(run: Run, port: Port = DEFAULT_PORT) -> None:
    """Correct samples and audit the output, in a browser."""
    with suppress(KeyboardInterrupt), api.review(run, port=port) as served:
        forward = f"ssh -L {served.port}:127.0.0.1:{served.port}"
        out.print(f"Open {served.url}", soft_wrap=True)
        out.print(f"From another machine, first connect with `{forward}`.", soft_wrap=True)
        out.print("Each change is saved at once. Ctrl-C ends this.")
        served.wait()
    command = plain(f"capfilt export {shlex.quote(redacted(run))}")
    out.print(f"\n`{command}` writes the corrections and the error rate.", soft_wrap=True)
