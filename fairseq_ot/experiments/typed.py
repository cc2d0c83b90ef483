"""Turning parsed YAML into dataclasses, with errors that name the key.

OmegaConf's structured configs would coerce in silence (the language `no` becomes "False"), and the
old OmegaConf that a user's own fairseq may pin cannot read `str | None`.
"""

import dataclasses
import types
from collections.abc import Sequence
from typing import Any, get_args, get_origin, get_type_hints

from fairseq_ot.errors import UserError
from fairseq_ot.hints import hint

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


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
