"""Register the plugin whichever of fairseq and fairseq_ot is imported first.

fairseq takes seconds to import and may be absent or broken, while `transport` and most commands
do not need it. So we never import it here. Nor does fairseq import a `--user-dir` package a
second time, so when we come first we wait for its import and register right after.
"""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_PLUGIN_PACKAGES = ("fairseq_ot.criterions", "fairseq_ot.models", "fairseq_ot.schedules")


def register_with_fairseq() -> None:
    """Register now if fairseq is loaded, otherwise as soon as it is."""
    if sys.modules.get("fairseq") is not None:
        _import_plugin()
    else:
        sys.meta_path.insert(0, _AfterFairseq())


def _import_plugin() -> None:
    from fairseq_ot._checkpoint_globals import allow_checkpoint_globals

    # The repaired fairseq has done this already; a user's own fairseq has not.
    allow_checkpoint_globals()
    for package in _PLUGIN_PACKAGES:
        importlib.import_module(package)


class _AfterFairseq:
    """An import finder that lets the others find fairseq, and appends our registration."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "fairseq" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        load_fairseq = spec.loader.exec_module

        def load_and_register(module: ModuleType) -> None:
            load_fairseq(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                _import_plugin()

        spec.loader.exec_module = load_and_register  # type: ignore[method-assign]
        return spec
