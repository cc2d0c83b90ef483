"""Builds and diagnoses fairseq, importing neither it nor torch."""

__all__: list[str] = []
