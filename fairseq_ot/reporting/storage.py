"""Dataclasses to and from versioned JSON files."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from fairseq_ot.files import write_text
from fairseq_ot.versioned import damaged, read_versioned

FORMAT = 1
T = TypeVar("T")
_CURE = "restore it, or run the recipe's score stage again"

Number = Annotated[float, pydantic.BeforeValidator(lambda read: math.nan if read is None else read)]
"""A float that may not be finite. JSON has none such: it is saved as null, and read as NaN."""


def save(record: Any, path: Path) -> None:
    """Write a dataclass atomically."""
    data = {"format": FORMAT, **dataclasses.asdict(record)}
    write_text(path, pydantic.TypeAdapter(Any).dump_json(data, indent=1).decode() + "\n")


def load(kind: type[T], path: Path, cure: str = _CURE) -> T:
    """Read a dataclass, checking every type. Unknown keys are ignored, so a format can grow."""
    data = json.dumps(read_versioned(path, FORMAT, cure))
    try:
        return pydantic.TypeAdapter(kind).validate_json(data, strict=True)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"/{part}" for part in first["loc"])
        raise damaged(path, f"{where}: {first['msg'].lower()}", cure) from error
