"""What this Python environment holds, found without importing any of it."""

import importlib.util
import sys
from importlib import metadata
from pathlib import Path

from fairseq_ot.errors import UserError

UV_SYNC_WARNING = (
    "`uv sync` removes this fairseq, because no lock file lists it; use `uv sync --inexact`"
)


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
        raise UserError(f"this command needs fairseq, which is not installed; {setup_advice()}")


def setup_advice() -> str:
    """How to get a fairseq, and to keep it."""
    return "run `fairseq-ot setup`" + (f". {UV_SYNC_WARNING}" if made_by_uv() else "")


def made_by_uv() -> bool:
    """Whether uv made this environment, and so may be asked to sync it."""
    settings = Path(sys.prefix, "pyvenv.cfg")
    return settings.is_file() and b"\nuv = " in settings.read_bytes()
