"""The cure to offer for a name that is not known."""

import difflib
from collections.abc import Iterable


def hint(name: str, choices: Iterable[str]) -> str:
    """The nearest choice, or else all of them."""
    choices = list(choices)
    near = difflib.get_close_matches(name, choices, n=1)
    return f"did you mean {near[0]}?" if near else f"choose from {', '.join(choices)}"
