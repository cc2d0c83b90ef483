"""The error that commands report in one line, and the cure for an unknown name."""

import difflib
import multiprocessing
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

ERROR_PREFIX = "fairseq_ot: error: "
# Set by a recipe, whose training must fail at a batch that runs out of memory, and not skip it.
STOP_WHEN_OUT_OF_MEMORY = "FAIRSEQ_OT_STOP_WHEN_OUT_OF_MEMORY"


class UserError(Exception):
    """A fault the user can mend. The message names the cause and the cure, on one line."""


class TrainingError(UserError, ValueError, SystemExit):
    """A UserError raised inside a fairseq command, where no code of ours can catch and print it.

    Being a SystemExit, it ends the process with its message and status 1 in place of a traceback.
    Programs catch it as a ValueError.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = ERROR_PREFIX + message


def hint(name: str, choices: Iterable[str]) -> str:
    """The nearest choice, or else all of them."""
    choices = list(choices)
    near = difflib.get_close_matches(name, choices, n=1)
    return f"did you mean {near[0]}?" if near else f"choose from {', '.join(choices)}"


@contextmanager
def ending_in_one_line(always: bool = False) -> Iterator[None]:
    """Get a refusal past Hydra and torch's spawned workers, which print any Exception's traceback.

    Elsewhere it stays an exception for programs to catch, unless `always`.
    """
    try:
        yield
    except UserError as error:
        hydra = sys.modules.get("hydra.core.hydra_config")
        distributed = sys.modules.get("torch.distributed")
        is_worker = (
            multiprocessing.parent_process() and distributed and distributed.is_initialized()
        )
        if always or is_worker or (hydra and hydra.HydraConfig.initialized()):
            raise SystemExit(TrainingError(str(error)).code) from None
        raise
