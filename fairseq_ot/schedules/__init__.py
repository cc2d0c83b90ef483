"""Learning-rate schedules that stock fairseq cannot express."""

from fairseq_ot.schedules import halving  # noqa: F401

__all__: list[str] = []
