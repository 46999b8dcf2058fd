"""How long work reports on itself. The command line draws it; a program can subclass it."""


class Progress:
    """Ignores everything."""

    def start(self, task: str, total: float, unit: str = "samples") -> None:
        """A task begins that is `total` big, in shards or steps."""

    def advance(self, amount: float, count: int = 0) -> None:
        """`amount` more of the total is done, which took `count` of the unit."""

    def measure(self, metrics: dict[str, float]) -> None:
        """A training step's losses."""


SILENT = Progress()
