"""What every command does with its flags: it refuses a second value, and has two sizes of help."""

from collections import defaultdict
from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any, TypeVar

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from capfilt.cli.short_help import SHORT_HELP, ShortHelp
from capfilt.errors import UsageError
from capfilt.redaction import redacted

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter

HELP, HELP_ALL = "--help", "--help-all"

Function = TypeVar("Function", bound=Callable[..., Any])


class Command(TyperCommand):
    short: ShortHelp | None = None
    """What `--help` shows of this command. With None, it shows every flag."""

    def get_help_option_names(self, ctx: "Context") -> list[str]:
        return [HELP, HELP_ALL]

    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        _, _, name = ctx.command_path.partition(" ")
        self.short = None if HELP_ALL in args else SHORT_HELP.get(name)
        left_over = super().parse_args(ctx, list(args))
        self.refuse_second_values(ctx, args)
        return left_over

    def refuse_second_values(self, ctx: "Context", args: list[str]) -> None:
        """Typer keeps a flag's last value and forgets the others. To see them all, parse the
        arguments again with a copy of the command in which every flag is repeatable."""
        single = [p for p in self.params if isinstance(p, TyperOption) and not p.multiple]
        collecting = copy(self)
        collecting.params = [repeatable(p) if p in single else p for p in self.params]
        given, _, _ = collecting.make_parser(ctx).parse_args(list(args))
        for option in single:
            # Values are compared once converted, so that 0.5 and .5 are the same.
            distinct = {option.process_value(ctx, v): v for v in given.get(option.name, [])}
            if len(distinct) > 1:
                raise UsageError(conflict(option, list(distinct.values())))

    def format_options(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for parameter in self.params:
            if isinstance(parameter, TyperArgument):
                sections["Arguments"].append((parameter.metavar or "", parameter.help or ""))
            elif isinstance(parameter, TyperOption) and (title := self.section_of(parameter)):
                sections[title] += filter(None, [parameter.get_help_record(ctx)])
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows, col_max=24)

    def section_of(self, option: TyperOption) -> str | None:
        """The heading that the help shows a flag under, or None if it is left out."""
        if not option.rich_help_panel:  # Only settings have one. Flags such as -o always show.
            return "Options"
        if self.short is None:
            return option.rich_help_panel
        return "Options" if option.opts[0] in self.short.flags.split() else None

    def format_epilog(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        if self.short is None:
            return
        with formatter.section("Examples"):
            # They are not wrapped, so that they can be pasted into a shell.
            formatter.write("".join(f"  {line}\n" for line in self.short.examples))
        formatter.write_paragraph()
        formatter.write_text(f"These are the common flags. {HELP_ALL} shows every flag.")


class App(typer.Typer):
    """A Typer application with plain help, whose commands are all of the class `Command`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(rich_markup_mode=None, **options)

    def command(self, name: str | None = None, **options: Any) -> Callable[[Function], Function]:
        return super().command(name, cls=Command, **options)


def repeatable(option: Any) -> Any:
    option = copy(option)
    option.multiple = True
    return option


def conflict(option: TyperOption, values: list[Any]) -> str:
    if option.secondary_opts:
        return f"{option.opts[0]} and {option.secondary_opts[0]} contradict each other; give one"
    shown = " and ".join(repr(redacted(value)) for value in values)
    return f"{'/'.join(option.opts)} takes one value, not {shown}"
