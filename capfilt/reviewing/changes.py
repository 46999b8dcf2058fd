"""What can be done to many samples at once."""

from dataclasses import dataclass
from typing import Literal

from capfilt.errors import UsageError
from capfilt.reviewing import words
from capfilt.reviewing.queries import Query
from capfilt.settings.group import SettingsGroup, flag, group, setting

ACTIONS = ("drop", "keep", "reset", "write", "find", "add", "remove", "add_tag", "remove_tag")


@dataclass(frozen=True)
class Change(SettingsGroup):
    drop: bool = setting(False, "Drop the pictures.")
    keep: bool = setting(False, "Keep the pictures, whatever the rules say.")
    reset: bool = setting(False, "Take back all of the pictures' corrections.")
    write: str = setting("", "Make this each picture's only text.")
    find: str = setting("", "Words to replace in the kept texts.")
    replace: str | None = setting(None, "What takes the place of --find.")
    add: str = setting("", "A word to add to the kept texts that lack it.")
    remove: str = setting("", "A word to remove from the kept texts.")
    add_tag: str = setting("", "A tag to add, after a comma, to the kept texts that lack it.")
    remove_tag: str = setting("", "A tag to remove, where it stands alone between commas.")
    front: bool = setting(False, "Add the word or tag in front, not at the end.")

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [value for name in ACTIONS if (value := getattr(self, name))]
        if len(given) != 1:
            raise UsageError(f"give one of {', '.join(map(flag, ACTIONS))}")
        if not str(given[0]).strip():
            raise UsageError("the text is only spaces")
        if bool(self.find) != (self.replace is not None):
            raise UsageError("--find and --replace go together")
        if self.front and not (self.add or self.add_tag):
            raise UsageError("--front is for --add and --add-tag")

    @property
    def of_pictures(self) -> Literal["drop", "keep", "undo", "write"] | None:
        """The action of its corrections, unless it rewords texts."""
        if self.drop or self.keep:
            return "drop" if self.drop else "keep"
        return "undo" if self.reset else "write" if self.write else None

    def reworded(self, text: str, within_words: bool) -> str:
        if self.add:
            return words.with_word(text, self.add.strip(), self.front)
        if self.add_tag:
            return words.with_tag(text, self.add_tag, self.front)
        if self.remove_tag:
            return words.without_tag(text, self.remove_tag)
        if self.remove:
            return words.with_replaced(text, self.remove, "")
        return words.with_replaced(text, self.find, (self.replace or "").strip(), within_words)


@dataclass(frozen=True)
class Request(SettingsGroup):
    """The flags of `capfilt correct`."""

    change: Change = group(Change)
    query: Query = group(Query)
