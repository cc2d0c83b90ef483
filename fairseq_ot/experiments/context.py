"""What every stage is given."""

from dataclasses import dataclass

from fairseq_ot.experiments.folder import RunFolder
from fairseq_ot.experiments.processes import Supervisor
from fairseq_ot.experiments.progress import Display
from fairseq_ot.experiments.schema import Recipe


@dataclass(frozen=True)
class Context:
    recipe: Recipe
    folder: RunFolder
    supervisor: Supervisor
    display: Display
