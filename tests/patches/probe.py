"""Run in a process that has imported fairseq, but not the plugin."""

import importlib
import json
import pkgutil
import sys
from inspect import ismodule


def attributes():
    """Every attribute of fairseq's modules and of their classes."""
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("fairseq", "fairseq_cli"):
            classes = [
                each
                for each in vars(module).values()
                if isinstance(each, type) and each.__module__ == name
            ]
            found |= {owner: dict(vars(owner)) for owner in (module, *classes)}
    return found


def print_changes():
    """What importing all of the plugin changes in fairseq, and what its table says it does."""
    before = attributes()
    import fairseq_ot
    from fairseq_ot.patches.table import PATCHES

    for module in pkgutil.walk_packages(fairseq_ot.__path__, "fairseq_ot."):
        if module.name.split(".")[1] not in ("transport", "corpora", "evaluation", "reporting"):
            importlib.import_module(module.name)  # The others may not import fairseq at all.
    changed = {
        f"{owner.__name__}.{name}"
        for owner, old in before.items()
        for name, value in vars(owner).items()
        # Python adds a package's submodules, and notes of its own.
        if (old[name] is not value if name in old else not (ismodule(value) or name[:2] == "__"))
    }
    targets = (p.target.rpartition(".") for p in PATCHES if not p.target.startswith("task."))
    listed = {f"{pkgutil.resolve_name(owner).__name__}.{name}" for owner, _, name in targets}
    print(json.dumps([sorted(changed), sorted(listed)]))


def print_imports_of_training():
    """The modules that a training with the plugin loads, beyond those of fairseq's command."""
    before = set(sys.modules)
    pkgutil.resolve_name("fairseq_cli.train:cli_main")()
    print(json.dumps(sorted(set(sys.modules) - before)))
