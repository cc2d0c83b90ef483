"""The attentional LSTMs that the SFOT paper trains, which stock `lstm` cannot express."""

# Importing fairseq registers the criterions, which import our modules. Let that finish first.
import fairseq  # noqa: F401

from fairseq_ot.models import attention_lstm  # noqa: F401

__all__: list[str] = []
