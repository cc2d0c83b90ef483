"""What this Python environment holds, found without importing any of it."""

import importlib.util
import sys
from importlib import metadata
from pathlib import Path

from fairseq_ot.errors import UserError


def user_dir() -> Path:
    """The value for fairseq's `--user-dir`.

    Symbolic links stay as Python sees them: fairseq refuses a second spelling of the same folder.
    """
    return Path(__file__).absolute().parent.parent


def python_command(code: str) -> list[str]:
    """Runs `code` as a console script is run: with no imports from the working directory."""
    return [sys.executable, "-c", f"import sys\nsys.path[:] = filter(None, sys.path)\n{code}"]


def installed_version(distribution: str) -> str | None:
    """The version of an installed distribution, or None."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def fairseq_version() -> str | None:
    """The version of the fairseq that Python would import; "unknown" for a bare checkout."""
    if version := installed_version("fairseq"):
        return version
    spec = importlib.util.find_spec("fairseq")
    # A folder that is merely named fairseq is a namespace package, which has no origin.
    return "unknown" if spec is not None and spec.origin else None


def require_fairseq() -> None:
    """Stop with the cure if fairseq is missing."""
    if fairseq_version() is None:
        raise UserError(
            "this command needs fairseq, which is not installed; run `fairseq-ot setup`"
        )
