"""Progress reports for long tasks. The command line draws them; a program can subclass
`Progress`."""

from collections.abc import Iterable


class Progress:
    """The base class, which ignores every report."""

    def start(self, task: str, total: float, unit: str = "samples") -> None:
        """Begin a task of `total` shards or steps."""

    def advance(self, amount: float, count: int = 0) -> None:
        """Report that `amount` more of the total is done, which took `count` of the task's
        `unit`."""

    def announce(self, lines: Iterable[str]) -> None:
        """Say what is about to be read."""

    def measure(self, metrics: dict[str, float]) -> None:
        """Report a training step's losses."""


SILENT = Progress()
