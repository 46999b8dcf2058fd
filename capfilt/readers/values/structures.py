"""Data that is written out as text: JSON, Python's literals, XML, YAML and TOML."""

import ast
import json
import re
import tomllib
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from capfilt.errors import UnusableSample
from capfilt.readers.values.sample_limits import DEEPEST_JSON, check_json, is_too_deep

LONGEST_LITERAL = 100_000
STRING = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
# NumPy prints a list without commas.
PRINTED_STRINGS = re.compile(rf"\[(?:(?:{STRING.pattern}),?\s*+)*+\]")
# A chat model puts its JSON between Markdown's fences.
SPELLED = re.compile(r"""(?s)\s*+(?:```\w*\s*+)?(\{\s*+["'}].*|\[\s*+[\]\[{"\d-].*)""")
DATA_START = re.compile(
    r"""\s*+(?:```\w*\s*+)?(\{\s*+["'}]|\[\s*+(\{\s*+["']|\[*+[-\d.]++\s*+,)|<\?xml|<annotation>)"""
)
NUMBER = re.compile(r"[-+(\[]*+\.?\d[-+\d.eE]*+[)\]]*+")
DIGIT = re.compile(r"\d")
# Three words, or four characters of a script without spaces.
PHRASE = re.compile(r"\b[^\W\d_]++ [^\W\d_]++ [^\W\d_]{2,}+|[^\W\x00-\u2e7f]{4,}+")
FRONT_MATTER = re.compile(r"(?s)\A---\n.*?\n---\n")
CELL = re.compile(r"[^\s,;|]+")
LEAST_NUMBERS = 4
RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
DUBLIN_CORE = "{http://purl.org/dc/elements/1.1/}"


def is_data(text: str) -> bool:
    """Whether a text is meant for a program: JSON, XML, or rows of numbers such as boxes."""
    if DATA_START.match(text):
        return True
    if not DIGIT.search(text, 0, 200) or PHRASE.search(text, 0, 200):
        return False
    cells = CELL.findall(text, 0, 200)
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells if not cell.isalpha())
    return numbers >= LEAST_NUMBERS and 3 * numbers >= 2 * len(cells)


def spelled_in(value: Any) -> Any:
    """Return the object or list that a text spells. Any other value stays as it is."""
    if isinstance(value, str) and (found := SPELLED.match(value)):
        inner = literal(found[1].rstrip().removesuffix("```"))
        return inner if isinstance(inner, dict | list) else value
    return value


def literal(text: str) -> Any:
    """Parse JSON, or what Python prints. Return the text itself if it is neither."""
    if len(text) > LONGEST_LITERAL:
        return text
    with suppress(ValueError, RecursionError):
        return text if is_too_deep(value := json.loads(text)) else value
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if PRINTED_STRINGS.fullmatch(text):
            return [ast.literal_eval(string) for string in STRING.findall(text)]
        # Pass it through JSON, since the plan's listings store it as JSON.
        value = json.loads(json.dumps(ast.literal_eval(text.replace("}\n {", "}, {"))))
        return text if is_too_deep(value) else value
    return text


def parsed_file(name: str, text: str) -> Any:
    """Return what a sidecar holds: data if its suffix is a data format's, and else its text."""
    suffix = name.rpartition(".")[2].lower()
    if suffix not in PARSERS:
        return text
    check_json(text.encode())
    with suppress(ValueError, SyntaxError, RecursionError):
        if not is_too_deep(value := PARSERS[suffix](text)):
            return value
    raise UnusableSample(f"unreadable {suffix.upper()}")


def xml_tree(text: str | bytes) -> ElementTree.Element:
    if ("<!ENTITY" in text) if isinstance(text, str) else (b"<!ENTITY" in text):
        raise ValueError("entities can multiply a file's size")
    return ElementTree.fromstring(text)


def xml_fields(text: str) -> dict[str, list[str]]:
    """The texts of the elements, by tag, however deep they lie."""
    found: dict[str, list[str]] = {}
    for element in xml_tree(text).iter():
        if words := (element.text or "").strip():
            found.setdefault(element.tag.rpartition("}")[2], []).append(words)
    return found


def xmp_description(text: str | bytes) -> str:
    """The caption in an XMP packet. Of several languages, the first is the default."""
    tree = xml_tree(text)
    spelled_out = (part for e in tree.iter(f"{DUBLIN_CORE}description") for part in e.itertext())
    attributes = (e.get(f"{DUBLIN_CORE}description", "") for e in tree.iter(f"{RDF}Description"))
    return next(filter(None, map(str.strip, (*spelled_out, *attributes))), "")


def yaml_fields(text: str) -> Any:
    import yaml

    if len(text) > LONGEST_LITERAL:
        raise ValueError("the parser is too slow for a file of this size")
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if isinstance(event, yaml.AliasEvent) or depth > DEEPEST_JSON:
                raise ValueError("aliases and nesting can multiply a file's cost")
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ValueError(error) from None


PARSERS: dict[str, Any] = {
    "json": json.loads,
    "xml": xml_fields,
    "xmp": xmp_description,
    "yaml": yaml_fields,
    "yml": yaml_fields,
    "md": lambda text: FRONT_MATTER.sub("", text).strip(),
    "toml": tomllib.loads,
}
