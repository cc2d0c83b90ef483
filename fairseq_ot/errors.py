"""The error that commands report in one line."""


class UserError(Exception):
    """A fault the user can mend. The message names the cause and the cure, on one line."""
