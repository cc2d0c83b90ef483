"""Builds fairseq and diagnoses the machine. Importing it loads neither fairseq nor torch."""

__all__: list[str] = []
