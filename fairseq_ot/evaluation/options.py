"""Which metrics to compute, and how. Light enough to import while parsing a command line."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_ot.errors import UserError
from fairseq_ot.languages import standard_code

METRICS = ("bleu", "chrf", "rouge", "bertscore")
# sacreBLEU's other tokenizers download a model at run time.
TOKENIZERS = ("13a", "intl", "none", "char", "zh", "ja-mecab", "ko-mecab")
_TOKENIZER_OF_LANGUAGE = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}


@dataclass(frozen=True)
class ScoreOptions:
    """`language` is that of the references, and chooses whatever is left as None.

    `as_given` scores the text as it stands, as sacreBLEU would, whatever its form.
    """

    metrics: Sequence[str] = ("bleu", "chrf")
    language: str | None = None
    tokenize: str | None = None
    lowercase: bool = False
    bertscore_model: str | None = None
    bertscore_layer: int | None = None
    bertscore_rescale: bool = False
    as_given: bool = False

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
        if self.language and self.language_code is None:
            raise UserError(f"{self.language!r} is no language code; give one such as en or de")

    @property
    def language_code(self) -> str | None:
        """The language as every metric reads it: `en` for `en-GB` or `eng_Latn`."""
        return standard_code(self.language) if self.language else None

    @property
    def tokenizer(self) -> str:
        """BLEU's: the one that was asked for, or else sacreBLEU's choice for the language."""
        return self.tokenize or _TOKENIZER_OF_LANGUAGE.get(self.language_code or "", "13a")
