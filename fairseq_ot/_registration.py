"""Register the plugin whichever of fairseq and fairseq_ot is imported first.

fairseq takes seconds to import and may be absent or broken, while `transport` and most commands
do not need it. So we never import it here. Nor does fairseq import a `--user-dir` package a
second time, so when we come first we wait for its import and register right after.
"""

import importlib
import sys

_PLUGIN_MODULES = ("criterions", "models", "schedules")


def register_with_fairseq() -> None:
    """Register now if fairseq is loaded, otherwise as soon as it is."""
    if sys.modules.get("fairseq") is not None:
        _import_plugin()
    else:
        from wrapt import register_post_import_hook

        register_post_import_hook(lambda _: _import_plugin(), "fairseq")


def _import_plugin() -> None:
    from fairseq_ot.installation._checkpoint_globals import allow_checkpoint_globals
    from fairseq_ot.patches.table import apply

    # The repaired fairseq has done this already; a user's own fairseq has not.
    allow_checkpoint_globals()
    for name in _PLUGIN_MODULES:
        importlib.import_module(f"fairseq_ot.{name}")
    apply()
