"""Argument types and set-up that the commands which open checkpoints share."""

import argparse
import importlib
import logging
import math
import warnings
from collections.abc import Callable
from pathlib import Path

from fairseq_ot.errors import UserError
from fairseq_ot.installation.environment import require_fairseq


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    """An argparse type for a finite `int` or `float` above 0."""

    def number(text: str) -> float:
        value = kind(text)
        if not (math.isfinite(value) and value > 0):
            raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
        return value

    return number


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="the folder with the model's dictionaries (default: the one that it trained on)",
    )


def add_user_dir_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--user-dir", type=Path, metavar="DIR", help="your own plugin, if the model comes from it"
    )


def require_quiet_fairseq(user_dir: Path | None = None) -> None:
    """Import fairseq and any plugin, and keep the log off standard output, which is for results."""
    require_fairseq()
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", message="Support for mismatched key_padding_mask")
    try:
        importlib.import_module("fairseq")
    except Exception as error:  # An unrepaired fairseq fails in many ways.
        raise UserError(
            f"fairseq is broken ({type(error).__name__} on import); run `fairseq-ot doctor`, or "
            "replace it with `fairseq-ot setup --force`"
        ) from error
    if user_dir:
        _import_plugin(user_dir)


def _import_plugin(user_dir: Path) -> None:
    from fairseq.utils import import_user_module

    if not user_dir.is_dir():
        raise UserError(f"{user_dir} is not a folder; give --user-dir the plugin's folder")
    try:
        import_user_module(argparse.Namespace(user_dir=str(user_dir)))
    except Exception as error:  # The plugin is the user's code, and may raise anything.
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise UserError(f"the plugin {user_dir} cannot be loaded ({reason}); mend it") from error


def add_finished_model(parser: argparse.ArgumentParser) -> None:
    """The arguments of `Model.finished`."""
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN_FOLDER", help="the --out of a finished `fairseq-ot run`")
    add("--method", help="the model's method (default: the baseline)")
    add("--seed", type=int, help="its seed (default: the lowest)")
