"""BERTScore F1, by bert-score."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import bert_score
import numpy as np
from bert_score.utils import lang2model, model2layers
from transformers import AutoConfig, AutoTokenizer, is_torch_available
from transformers.utils import logging as transformers_logging

from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.forms import OR_AS_GIVEN
from fairseq_ot.evaluation.options import ScoreOptions
from fairseq_ot.evaluation.statistics import Statistics

DEFAULT_MODEL = "google-bert/bert-base-multilingual-cased"
# bert-score knows models by the names that they had before the hub gave each an owner.
_OWNERS = {"bert-": "google-bert", "roberta-": "FacebookAI"}
# bert-score holds the embeddings of a whole call in memory.
_PAIRS_PER_CALL = 1024
_USUAL_MAX_TOKENS = 512


class BertScore:
    """The mean over sentences of F1, each against its best reference, without idf weights."""

    def __init__(
        self, references: Sequence[Sequence[str]], options: ScoreOptions, device: str | None = None
    ) -> None:
        model = options.bertscore_model or default_model(options.language_code)
        layer = _tuned_layer(model) if options.bertscore_layer is None else options.bertscore_layer
        baseline = _baseline(model, options.language_code) if options.bertscore_rescale else None
        self._references = references
        self._known: dict[tuple[str, str], float] = {}
        self._scorer = _load(model, layer, options.language_code, baseline, device)
        if not options.as_given:
            self._refuse_long_references(model)
        self.signature = (
            f"nrefs:{len(references)}|model:{model}|layer:{layer}|idf:no"
            f"|rescale:{options.language_code if baseline else 'no'}"
            f"|bert-score:{metadata.version('bert-score')}"
            f"|transformers:{metadata.version('transformers')}"
        )

    def _refuse_long_references(self, model: str) -> None:
        """bert-score would cut them to the model's window without a word."""
        tokenizer = self._scorer._tokenizer
        for stream in self._references:
            with _quiet():
                lengths = [len(ids) for ids in tokenizer(list(stream))["input_ids"]]
            if max(lengths) > tokenizer.model_max_length:
                raise UserError(
                    f"reference {lengths.index(max(lengths)) + 1} has {max(lengths):,} tokens, and "
                    f"BERTScore's model {model} sees only {tokenizer.model_max_length:,}; choose a "
                    f"model that sees more, {OR_AS_GIVEN}"
                )

    def statistics(self, systems: Sequence[Sequence[str]]) -> list[dict[str, Statistics]]:
        return list(map(self._statistics, systems))

    def _statistics(self, hypotheses: Sequence[str]) -> dict[str, Statistics]:
        # Empty lines never reach bert-score, which crashes on them under transformers 5.
        sentences = [
            [(hypothesis, line) for line in references if line.strip() and hypothesis.strip()]
            for hypothesis, *references in zip(hypotheses, *self._references, strict=True)
        ]
        self._compute([pair for pairs in sentences for pair in pairs])
        best = [max((self._known[pair] for pair in pairs), default=0.0) for pairs in sentences]
        return {"bertscore": Statistics.of_mean(np.array(best))}

    def _compute(self, pairs: list[tuple[str, str]]) -> None:
        """Score each pair once: systems share many, and must tie on those to the last bit."""
        new = [pair for pair in dict.fromkeys(pairs) if pair not in self._known]
        for start in range(0, len(new), _PAIRS_PER_CALL):
            batch = new[start : start + _PAIRS_PER_CALL]
            with _quiet():
                _, _, f1 = self._scorer.score(*map(list, zip(*batch, strict=True)))
            self._known.update(zip(batch, (100 * f1).tolist(), strict=True))


def default_model(language: str | None) -> str:
    """bert-score's own choice for the language, so that scores compare with published ones."""
    if language is None:
        return DEFAULT_MODEL
    name = lang2model[language]
    owners = [owner for prefix, owner in _OWNERS.items() if name.startswith(prefix)]
    return f"{owners[0]}/{name}" if owners else name


def _known_name(model: str) -> str:
    return model if model in model2layers else Path(model).name


def _tuned_layer(model: str) -> int:
    if _known_name(model) not in model2layers:
        raise UserError(
            f"bert-score has no tuned layer for the model {model}; "
            "check its name, or choose a layer (--bertscore-layer)"
        )
    return model2layers[_known_name(model)]


def _baseline(model: str, language: str | None) -> Path:
    if language is None:
        raise UserError("rescaling BERTScore needs the references' language; give it (--language)")
    folder = Path(bert_score.__file__).parent / "rescale_baseline"
    path = folder / language / f"{_known_name(model)}.tsv"
    if not path.is_file():
        raise UserError(
            f"bert-score has no rescaling baseline for {model} in {language!r}; "
            "score without rescaling"
        )
    return path


def _load(
    model: str, layer: int, language: str | None, baseline: Path | None, device: str | None
) -> bert_score.BERTScorer:
    if not is_torch_available():
        raise UserError(
            "BERTScore needs transformers, whose installed version refuses a torch this old; "
            "upgrade torch, or run `pip install 'transformers<5'`"
        )
    try:
        with _quiet():
            config = AutoConfig.from_pretrained(model)
            if "t5" in model and "t5" not in config.model_type:
                raise UserError(
                    f"bert-score takes {model} for a T5 model, because of its name, and would "
                    "score with random weights; give a path without 't5' in it"
                )
            scorer = bert_score.BERTScorer(
                model_type=model,
                num_layers=layer,
                device=device,
                lang=language,
                rescale_with_baseline=baseline is not None,
                baseline_path=str(baseline) if baseline else None,
            )
            scorer._model.float()  # transformers 5 loads a model in the type that it is stored in
            if "".join(scorer._tokenizer.tokenize(" a")).startswith("Ġ"):
                # A byte-level tokenizer reads a first word as it reads the others only after a
                # space. bert-score asks for one in a way that transformers 5 silently ignores.
                scorer._tokenizer = AutoTokenizer.from_pretrained(model, add_prefix_space=True)
            if scorer._tokenizer.model_max_length > 1_000_000:  # a huge number stands for unknown
                scorer._tokenizer.model_max_length = _USUAL_MAX_TOKENS
            return scorer
    except AssertionError as error:
        raise UserError(f"{model} has no layer {layer}; choose one that it has") from error
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"cannot load the BERTScore model {model} ({cause}); check the name and the network, "
            "or give a folder that holds the model (--bertscore-model)"
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the table of unused weights, torch's warning on the baselines, and bars in a log."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    hide_bars = transformers_logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    if hide_bars:
        transformers_logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if hide_bars:
            transformers_logging.enable_progress_bar()
