"""Learning-rate schedules that stock fairseq cannot express, and a check of any schedule."""

# Importing fairseq registers the plugin, which imports our modules. Let that finish first.
import fairseq  # noqa: F401

from fairseq_ot.schedules import halving  # noqa: F401

__all__: list[str] = []
