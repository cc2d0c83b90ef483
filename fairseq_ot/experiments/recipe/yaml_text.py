"""From YAML to typed values, refusing what parses, but not as its writer meant.

OmegaConf's structured configs would coerce in silence (the language `no` becomes "False"), and the
old OmegaConf that a user's own fairseq may pin cannot read `str | None`.
"""

import dataclasses
import re
import types
from collections.abc import Iterator, Sequence
from typing import Any, get_args, get_origin, get_type_hints

import yaml

from fairseq_ot.errors import UserError, hint

MAX_VALUES = 20_000

_MISREAD_NUMBER = re.compile(r"[-+]?0[\d_]+$|.*:")  # YAML 1.1 has octal and base 60
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}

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


def build(kind: Any, value: Any, key: str = "") -> Any:
    """Check `value` against the type `kind`. `key` is its dotted place in the recipe."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if origin is types.UnionType:  # always `X | None`
        return None if value is None else build(arguments[0], value, key)
    if origin in (list, Sequence):
        items = value if isinstance(value, list) else [] if value is None else [value]
        return [build(arguments[0], item, key) for item in items]
    if origin is dict:
        entries = _mapping(value, key).items()
        return {name: build(arguments[1], item, f"{key}.{name}") for name, item in entries}
    if dataclasses.is_dataclass(kind):
        return _build_dataclass(kind, _mapping(value, key), f"{key}." if key else "")
    return _build_scalar(kind, value, key)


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


def _build_dataclass(kind: Any, values: dict[str, Any], prefix: str) -> Any:
    hints = get_type_hints(kind)
    for name in values:
        if name not in hints:
            raise UserError(f"unknown recipe key {prefix}{name}; {hint(name, hints)}")
    return kind(**{name: build(hints[name], item, prefix + name) for name, item in values.items()})


def _build_scalar(kind: Any, value: Any, key: str) -> Any:
    if type(value) is kind or (type(value) is int and kind in (float, str)):
        return kind(value)
    if kind is str and isinstance(value, bool | float):
        raise UserError(f"YAML reads {key} as {value}, but it must be text; put it in quotes")
    raise _wrong(key, value, _KINDS[kind])


def _mapping(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise _wrong(key, value, "a section of `name: value` entries")
    return {str(name): item for name, item in (value or {}).items()}


def _wrong(key: str, value: Any, wanted: str) -> UserError:
    shown = "empty" if value is None else repr(value)[:80]
    return UserError(f"{key} is {shown}; make it {wanted}")
