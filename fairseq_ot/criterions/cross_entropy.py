"""fairseq's label-smoothed cross-entropy, with the output layer taken in chunks."""

from typing import Any

from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_ot.criterions.base import Criterion, Sample
from fairseq_ot.criterions.flags import Config
from fairseq_ot.objectives.monitor import Logs


@register_criterion("chunked_cross_entropy", dataclass=Config)
class ChunkedCrossEntropyCriterion(Criterion):
    """The base loss of our other criterions, alone: the control for their time and memory."""

    def check_task(self) -> None:
        self.targets.require_in_order()

    def compute(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        return self.cross_entropy(self.read_reference(model, sample)[1])
