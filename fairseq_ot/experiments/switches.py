"""Settings that are on by default, so that fairseq's flag of the same name turns them off.

A recipe states the setting: `left-pad-source: false` pads on the right. Commands and stored records
hold the flag, where `left-pad-source: true` says that `--left-pad-source` was passed.
"""

from fairseq_ot.experiments.schema import Flags

ON_BY_DEFAULT = frozenset(
    {
        "left-pad-source",
        *("log-compression", "random-crop", "require-same-masks", "skip-connections-agg"),  # speech
    }
)


def as_flags(settings: Flags) -> Flags:
    """The flags that give these settings."""
    return {
        name: not value if name in ON_BY_DEFAULT and isinstance(value, bool) else value
        for name, value in settings.items()
    }


def setting_to_restore(old: Flags, new: Flags) -> str | None:
    """What a recipe must say to pass the `old` flags again, if it differs in such a setting."""
    for name in sorted(ON_BY_DEFAULT):
        if (old.get(name) is True) != (new.get(name) is True):
            return f"{name}: {'false' if old.get(name) is True else 'true'}"
    return None
