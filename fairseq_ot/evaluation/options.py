"""Which metrics to compute, and how. Light enough to import while parsing a command line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_ot.errors import UserError

METRICS = ("bleu", "chrf", "rouge", "bertscore")
# sacreBLEU's other tokenizers download a model at run time.
TOKENIZERS = ("13a", "intl", "none", "char", "zh", "ja-mecab", "ko-mecab")


@dataclass(frozen=True)
class ScoreOptions:
    """`language` is that of the references, and chooses whatever is left as None."""

    metrics: Sequence[str] = ("bleu", "chrf")
    language: str | None = None
    tokenize: str | None = None
    lowercase: bool = False
    bertscore_model: str | None = None
    bertscore_layer: int | None = None
    bertscore_rescale: bool = False

    def __post_init__(self) -> None:
        if not self.metrics:
            raise UserError(f"no metric was asked for; choose from {', '.join(METRICS)}")
        for metric in self.metrics:
            if metric not in METRICS:
                raise UserError(f"unknown metric {metric!r}; choose from {', '.join(METRICS)}")
        if self.tokenize not in (None, *TOKENIZERS):
            raise UserError(
                f"unknown BLEU tokenizer {self.tokenize!r}; choose from {', '.join(TOKENIZERS)}"
            )
        if self.language and not re.fullmatch(r"[A-Za-z]{2,3}([-_]\w+)*", self.language):
            raise UserError(f"{self.language!r} is no language code; give one such as en or de")

    @property
    def language_code(self) -> str | None:
        """The language without its region: `en` for `en-GB`."""
        return re.split("[-_]", self.language)[0].lower() if self.language else None
