"""Paths as a user writes them in a recipe, where no shell has expanded them."""

from pathlib import Path

from fairseq_ot.errors import UserError


def expand_home(name: str | Path) -> Path:
    try:
        return Path(name).expanduser()
    except RuntimeError:
        raise UserError(
            f"{name} starts at no known home folder; write ~/ for yours, or the whole path"
        ) from None
