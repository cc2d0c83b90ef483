"""A recurrent decoder's pass over the reference and its sample, in one loop.

Such a decoder reads even the reference token by token. On a GPU a step takes as long for twice the
sentences, so a sample that rides along costs little more than its draws.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fairseq_ot.decoding.rollout.loop import Rollout, roll_out
from fairseq_ot.decoding.rollout.policy import Draw
from fairseq_ot.decoding.states import ForwardPass


@dataclass(kw_only=True)
class JointPass(ForwardPass):
    sample: Rollout


def read_with_sample(begun: ForwardPass, inputs: Tensor, sentence: Tensor, draw: Draw) -> JointPass:
    """Go on from a pass that has read only the first of the decoder's (B, T) `inputs`.

    Each sample is decoded by `draw`, for at most the tokens of its `sentence` mask.
    """
    count, forced = len(inputs), torch.ones_like(sentence)
    given = torch.cat([forced, ~forced if draw.given is None else draw.given])
    both = replace(draw, target=draw.target.repeat(2, 1), given=given)
    rows = torch.arange(count, device=inputs.device).repeat(2)
    tokens, mask, states = roll_out(begun, sentence, both, rows=rows)
    reference, own = states.split(count)
    known: dict = vars(begun) | {"inputs": inputs, "features": reference}
    return JointPass(**known, sample=Rollout(tokens[count:], mask[count:], own))
