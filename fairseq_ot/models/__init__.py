"""The attentional LSTMs that the SFOT paper trains, which stock `lstm` cannot express."""

from fairseq_ot.models import attention_lstm  # noqa: F401

__all__: list[str] = []
