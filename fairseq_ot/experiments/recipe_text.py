"""Checking a recipe's YAML for what parses, but not as its writer meant."""

import re
from collections.abc import Iterator

import yaml

MAX_VALUES = 20_000

_MISREAD_NUMBER = re.compile(r"[-+]?0[\d_]+$|.*:")  # YAML 1.1 has octal and base 60
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")

Key = tuple[str, ...]


def check_nodes(root: yaml.Node, text: str) -> None:
    """Raise a YAML error at the first such place. `root` is `text`, composed."""
    for count, (_, key, value) in enumerate(_entries(root)):
        if count > MAX_VALUES:
            raise _error(root, f"it has over {MAX_VALUES:,} values once its aliases are expanded")
        if (
            key
            and ":" not in text[key.end_mark.index : value.start_mark.index + 1]
            and _blank(value)
        ):
            raise _error(
                key,
                f"`{key.value}` is read as a key without a value (inside braces, write `name: "
                "value` with a space, decimals with a point, and text with a comma in quotes)",
            )
        if value.tag in _NUMBER_TAGS and _MISREAD_NUMBER.match(value.value):
            raise _error(
                value,
                f"YAML misreads {value.value} (write a number without leading zeros or colons, "
                "and text in quotes)",
            )


def blank_keys(root: yaml.Node) -> list[Key]:
    """The places where nothing follows the colon. That means null, but is seldom meant so."""
    return [place for place, key, value in _entries(root) if key and _blank(value)]


def _entries(root: yaml.Node) -> Iterator[tuple[Key, yaml.Node | None, yaml.Node]]:
    """Every value with its place and its key, if it has one. A loop of aliases never ends."""
    waiting: list[tuple[Key, yaml.Node | None, yaml.Node]] = [((), None, root)]
    while waiting:
        yield (entry := waiting.pop())
        place, _, node = entry
        if isinstance(node, yaml.MappingNode):
            for key, value in reversed(node.value):
                if not isinstance(key, yaml.ScalarNode):
                    raise _error(key, "a list or a section stands where a key should")
                waiting.append(((*place[:8], key.value), key, value))
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(place, None, item) for item in reversed(node.value)]


def _blank(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null" and node.value == ""


def _error(node: yaml.Node, problem: str) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
