"""Reading our stored JSON files, each an object with a `format` number."""

import json
from pathlib import Path
from typing import Any

from fairseq_ot.errors import UserError


def read_versioned(path: Path, newest: int, cure: str) -> dict[str, Any]:
    """The object in `path`, unless its format is past `newest`. `cure` is for a damaged file."""
    try:
        data = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, str(error), cure) from None
    if not isinstance(data, dict) or type(data.get("format")) is not int:
        raise damaged(path, "it has no format number", cure)
    if data["format"] > newest:
        raise UserError(
            f"{path} has format {data['format']}, from a newer fairseq-ot, and this one reads up "
            f"to {newest}; upgrade it"
        )
    return data


def damaged(path: Path, reason: str, cure: str) -> UserError:
    return UserError(f"cannot read {path}, which is damaged or not ours: {reason}; {cure}")
