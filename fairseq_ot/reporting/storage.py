"""Dataclasses to and from versioned JSON files."""

import dataclasses
import json
import math
import types
import typing
from pathlib import Path
from typing import Any, TypeVar

from fairseq_ot.files import write_text
from fairseq_ot.versioned import damaged, read_versioned

FORMAT = 1
T = TypeVar("T")
_CURE = "restore it, or run the recipe's score stage again"


def save(record: Any, path: Path) -> None:
    """Write a dataclass atomically. JSON has no NaN or infinity: those become null."""
    data = {"format": FORMAT, **_finite(dataclasses.asdict(record))}
    write_text(path, json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def load(kind: type[T], path: Path, cure: str = _CURE) -> T:
    """Read a dataclass, checking every type. Unknown keys are ignored, so a format can grow."""
    data = read_versioned(path, FORMAT, cure)
    try:
        return _convert(kind, data, "")
    except ValueError as error:
        raise damaged(path, str(error), cure) from error


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _convert(kind: Any, value: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:  # only ever X | None
        return None if value is None else _convert(arguments[0], value, where)
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _convert_record(kind, value, where)
    if origin is dict and isinstance(value, dict):
        return {key: _convert(arguments[1], item, f"{where}/{key}") for key, item in value.items()}
    if origin is list and isinstance(value, list):
        return [_convert(arguments[0], item, f"{where}/{i}") for i, item in enumerate(value)]
    if kind is float and (value is None or type(value) is int):
        return math.nan if value is None else float(value)
    if kind is Any or type(value) is kind:
        return value
    raise ValueError(f"{where} has the wrong type")


def _convert_record(kind: Any, value: dict[str, Any], where: str) -> Any:
    converted = {}
    for field in dataclasses.fields(kind):
        if field.name in value:
            converted[field.name] = _convert(field.type, value[field.name], f"{where}/{field.name}")
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{where}/{field.name} is missing")
    return kind(**converted)
