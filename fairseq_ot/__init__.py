"""Optimal-transport training for fairseq. Importing the package registers the plugin."""

from fairseq_ot._out_of_memory import stop_if_asked
from fairseq_ot._registration import register_with_fairseq

__all__: list[str] = []

register_with_fairseq()
stop_if_asked()
