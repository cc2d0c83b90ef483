"""What a lexical term reads in a model: its source states, output embeddings and attention."""

from fairseq.models.transformer import TransformerDecoderBase
from torch import Tensor

from fairseq_ot.decoding.states import FINAL_LAYER, ForwardPass
from fairseq_ot.errors import TrainingError
from fairseq_ot.models.attention_lstm_decoder import AttentionLSTMDecoder
from fairseq_ot.objectives import Tokens


def lexical_sides(forward: ForwardPass) -> tuple[Tokens, Tensor]:
    """The encoder's final states, and the output embeddings (V, D) that can score them."""
    decoder = forward.decoder
    known = isinstance(decoder, TransformerDecoderBase | AttentionLSTMDecoder)
    if forward.source is None or not known:
        raise TrainingError(
            "lexical OT needs an encoder and a decoder that attends to it; use a Transformer or "
            "an attention_lstm architecture"
        )
    (states, mask), table = forward.encoder_states(FINAL_LAYER), decoder.output_projection.weight
    if len(table) < len(decoder.dictionary):
        raise TrainingError(
            f"lexical OT needs every word's output embedding, and this model has {len(table):,} "
            f"for {len(decoder.dictionary):,}, as under --source-position-markers; use sfot or tfot"
        )
    if isinstance(decoder, AttentionLSTMDecoder):  # Its encoder reads in both directions.
        states = states.unflatten(2, (2, -1)).sum(2)
    if states.size(2) != table.size(1):
        raise TrainingError(
            f"lexical OT needs equal widths, but the encoder's states are {states.size(2)} wide "
            f"and the output embeddings {table.size(1)}; give the encoder and decoder one width"
        )
    return Tokens(states, mask), table


def guided_attention(forward: ForwardPass) -> Tensor:
    """The weights (B, T, S) of the first cross-attention head of the last decoder layer."""
    if isinstance(forward.decoder, AttentionLSTMDecoder):
        return forward.net_output[1]["attn"][0]
    if forward.heads is None or forward.decoder.decoder_layerdrop:
        raise TrainingError(
            "the last decoder layer may give no attention to guide, as under "
            "--decoder-layerdrop; add --ot-attention-weight 0"
        )
    return forward.heads[0]
