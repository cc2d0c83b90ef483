"""Patches of what fairseq's commands print."""

import argparse
from collections.abc import Callable
from typing import Any

from fairseq.criterions import CRITERION_REGISTRY
from torch.multiprocessing import ProcessExitedException


def add_criterions_help(
    stock: Callable[..., Any],
    parser: argparse.ArgumentParser,
    input_args: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("-h", "--help", action="store_true")
    early.add_argument("--criterion", nargs="?")
    asked, _ = early.parse_known_args(input_args)
    if asked.help and asked.criterion in CRITERION_REGISTRY:
        group = parser.add_argument_group(f"--criterion {asked.criterion}")
        CRITERION_REGISTRY[asked.criterion].add_args(group)
    return stock(parser, input_args, *args, **kwargs)


def omit_second_traceback(stock: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """A spawned worker that exits by itself has said why."""
    try:
        stock(*args, **kwargs)
    except ProcessExitedException as error:
        if error.exit_code != 1:
            raise
        raise SystemExit(1) from None
