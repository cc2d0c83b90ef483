"""`run.json`, which marks a run folder and holds all that the folder keeps from earlier versions.

This is the only module that asks which version wrote a folder. Reading an old marker spells out
what its version implied, and writes nothing, so a folder that is only read stays as it is.
"""

from dataclasses import dataclass, field
from pathlib import Path

from fairseq_ot.experiments.recipe.flags import PARALLEL_TASK
from fairseq_ot.experiments.recipe.schema import RENAMED, Flags
from fairseq_ot.experiments.store.folder import Record, RunFolder, read_record, write_record
from fairseq_ot.installation.environment import installed_version
from fairseq_ot.versioned import damaged, read_versioned

# Format 1 had only `begun with`, a version of this package, and 0.1.0 did not write even that.
FORMAT = 2
_CURE = "restore it, or change --out"
_SECTIONS = ("kept", "defaults")

# The plugin's own defaults in each version, where a later one changed them. No record names them.
# They are listed by command, and then by the criterion or the task that they belong to.
_DEFAULTS_OF_0_2: dict[str, dict[str, Flags]] = {
    "train": {
        "lexical_ot": {
            "ot-fade-updates": 0,
            "ot-finetune-share": 0,
            "ot-position-length": 0,
            "ot-summary-ratio": 0,
        }
    },
}
_DEFAULTS_OF_0_1 = {
    "train": {"order_agnostic": {"ot-start-update": 0}},
    "generate": {PARALLEL_TASK: {"iter-decode-max-iter": 10}},
}
_RDROP = {"criterion": "consistency", "ot-plan": "identity"}


@dataclass(frozen=True)
class Marker:
    """By default, that of a folder which this version begins.

    `kept` is shaped like a recipe, and has the recorded settings that our built-in recipes no
    longer give. `defaults` has flags that stand in for the plugin's own defaults.

    Two fields are never stored. `is_current` is false until `migration` has compared the records
    with this version's recipes. `former` has the old name of each method's folder that `save` will
    rename.
    """

    kept: Record = field(default_factory=dict)
    defaults: dict[str, dict[str, Flags]] = field(default_factory=dict)
    is_current: bool = True
    former: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: RunFolder) -> "Marker":
        if not folder.marker.exists():
            return cls()
        record = read_versioned(folder.marker, FORMAT, _CURE)
        if not (folder.prepared.exists() or folder.model_roots()):
            return cls()
        if record["format"] == 1:
            return _implied(folder, is_from_0_1="begun with" not in record)
        if not all(isinstance(record.get(key), dict) for key in _SECTIONS):
            raise damaged(folder.marker, f"it lacks {' or '.join(_SECTIONS)}", _CURE)
        return cls(record["kept"], record["defaults"], record.get("version") == _version())

    def save(self, folder: RunFolder) -> None:
        """Each step is atomic, and the folder reads the same before and after it."""
        for method in self.former:
            self.method_folder(folder, method).rename(folder.models / method)
        record = {"version": _version(), "kept": self.kept, "defaults": self.defaults}
        write_record(folder.marker, record, FORMAT)

    def method_folder(self, folder: RunFolder, method: str) -> Path:
        old = folder.models / self.former.get(method, method)
        return old if old.exists() else folder.models / method

    def method_in(self, name: str) -> str:
        """The method whose folder has that name."""
        return next((new for new, old in self.former.items() if old == name), name)

    def default_flags(self, command: str, owner: object) -> Flags:
        """`owner` is the criterion for "train", and the task for "generate"."""
        return self.defaults.get(command, {}).get(str(owner), {})


def _implied(folder: RunFolder, is_from_0_1: bool) -> Marker:
    """A criterion that the folder has not used yet gets today's defaults."""
    trainings = {
        root: (read_record(root / "settings.json") or {}).get("train", {})
        for root in folder.model_roots()
    }
    used = {flags.get(key) for flags in trainings.values() for key in ("criterion", "task")}
    defaults: dict[str, dict[str, Flags]] = {}
    for table in [_DEFAULTS_OF_0_2, *[_DEFAULTS_OF_0_1] * is_from_0_1]:
        for command, owners in table.items():
            for owner in sorted(owners.keys() & used):
                defaults.setdefault(command, {}).setdefault(owner, {}).update(owners[owner])
    former = {}
    for old, new in RENAMED.items():
        own = [each for root, each in trainings.items() if folder.models / old in root.parents]
        is_ours = own and all(_RDROP.items() <= flags.items() for flags in own if flags)
        if is_ours and not (folder.models / new).exists():
            former[new] = old
    return Marker(defaults=defaults, is_current=False, former=former)


def _version() -> str:
    return installed_version("fairseq-ot") or "unknown"
