"""The error that commands report in one line."""


class UserError(Exception):
    """A fault the user can mend. The message names the cause and the cure, on one line."""


class TrainingError(UserError, ValueError, SystemExit):
    """A UserError raised inside a fairseq command, where no code of ours can catch and print it.

    Being a SystemExit, it ends the process with its message and status 1 in place of a traceback,
    unless hydra or a spawning parent catches it first. Programs catch it as a ValueError.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = f"fairseq_ot: error: {message}"
