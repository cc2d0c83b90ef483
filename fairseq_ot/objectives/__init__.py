"""What is compared with what, how, and at which weight. Needs PyTorch and nothing else."""

from fairseq_ot.objectives.comparison import Comparison, Term
from fairseq_ot.objectives.lexical import Lexical
from fairseq_ot.objectives.objective import Objective
from fairseq_ot.objectives.tokens import Tokens
from fairseq_ot.transport.problem import Identity, Ipot, Sinkhorn

__all__ = ["Comparison", "Identity", "Ipot", "Lexical", "Objective", "Sinkhorn", "Term", "Tokens"]
