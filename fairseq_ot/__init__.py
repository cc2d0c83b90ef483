"""Optimal-transport training for fairseq. Importing the package registers the plugin."""

from fairseq_ot._registration import register_with_fairseq

__all__: list[str] = []

register_with_fairseq()
