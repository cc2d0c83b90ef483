"""The OT plan of each sentence pair under one model, and the word links that it implies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import LanguagePairDataset
from fairseq.utils import apply_to_sample
from torch import Tensor

from fairseq_ot.analysis.alignment.words import Words, word_splitter
from fairseq_ot.analysis.loading import TrainedModel
from fairseq_ot.decoding.lexical import lexical_sides
from fairseq_ot.decoding.states import FINAL_LAYER, Tokens, embedding_table, run_model
from fairseq_ot.errors import UserError
from fairseq_ot.evaluation.alignment import Link
from fairseq_ot.objectives.lexical import Lexical, distances
from fairseq_ot.transport import cost_matrix, solve_sinkhorn

MAX_TOKENS = 1000
_BATCH_TOKENS = 4096
_TIE = 1e-3


@dataclass(frozen=True)
class Settings:
    features: str
    word_mass: bool
    epsilon: float


@dataclass
class AlignedPair:
    """`plan` has a row for each source token and a column for each target token."""

    source: Words
    target: Words
    plan: np.ndarray
    converged: bool = True

    def tokens(self) -> tuple[list[str], list[str]]:
        return list(chain(*self.source)), list(chain(*self.target))

    def links(self) -> set[Link]:
        """The pairs of words that each send the other more mass than they send any third."""
        if not self.plan.size:
            return set()
        by_word = self.plan
        for axis, words in enumerate((self.source, self.target)):
            starts = np.cumsum([0, *map(len, words[:-1])])
            by_word = np.add.reduceat(by_word, starts, axis)
        # A repeated word has one embedding, so its occurrences tie: the nearest place wins.
        rows, columns = ((np.arange(size) + 0.5) / size for size in by_word.shape)
        by_word = by_word * (1 - _TIE * np.abs(rows[:, None] - columns))
        best_source = by_word.argmax(0)
        return {(i, int(j)) for i, j in enumerate(by_word.argmax(1)) if best_source[j] == i}


class Aligner:
    def __init__(self, trained: TrainedModel, settings: Settings) -> None:
        if not hasattr(trained.model, "encoder"):
            raise UserError("a language model has no source to align; give a translation model")
        self._trained, self._settings = trained, settings
        self._dictionaries = (trained.task.source_dictionary, trained.task.target_dictionary)

    def split(self, pairs: Sequence[tuple[str, str]]) -> list[AlignedPair]:
        """The pairs as words of tokens, with empty plans."""
        data = Path(self._trained.settings.data.split(":")[0])
        source, target = (
            word_splitter(data, side, dictionary.symbols)
            for side, dictionary in zip(("source", "target"), self._dictionaries, strict=True)
        )
        split = [AlignedPair(source(s), target(t), np.zeros((0, 0))) for s, t in pairs]
        limit = min(MAX_TOKENS, int(min(self._trained.model.max_positions())) - 1)
        for number, pair in enumerate(split, start=1):
            if max(map(len, pair.tokens())) > limit:
                raise UserError(f"pair {number} is over {limit} tokens long; cut it into sentences")
        return split

    def unknown_share(self, pairs: Sequence[AlignedPair]) -> float:
        """The share of the tokens that the model's dictionaries lack."""
        unknown = [
            dictionary.index(token) == dictionary.unk()
            for pair in pairs
            for tokens, dictionary in zip(pair.tokens(), self._dictionaries, strict=True)
            for token in tokens
        ]
        return sum(unknown) / (len(unknown) or 1)

    @torch.no_grad()
    def solve(self, pairs: Sequence[AlignedPair]) -> None:
        """Fill in the plans. A pair with an empty side keeps its empty one."""
        pairs = [pair for pair in pairs if pair.source and pair.target]
        for batch in self._batches(pairs):
            members = [pairs[index] for index in batch["id"].tolist()]
            x, y = (_without_eos(side) for side in self._vectors(batch))
            solution = solve_sinkhorn(
                self._costs(x, y),
                x.mask,
                y.mask,
                epsilon=self._settings.epsilon,
                x_mass=self._masses([pair.source for pair in members], x.mask),
                y_mass=self._masses([pair.target for pair in members], y.mask),
            )
            for row, pair in enumerate(members):
                pair.plan = solution.plan[row][x.mask[row]][:, y.mask[row]].cpu().numpy()
                pair.converged = bool(solution.converged[row])

    def _batches(self, pairs: Sequence[AlignedPair]) -> Iterator[dict[str, Any]]:
        if not pairs:
            return
        sides: list[Any] = []
        for side, dictionary in enumerate(self._dictionaries):
            ids = [
                torch.tensor([*map(dictionary.index, pair.tokens()[side]), dictionary.eos()])
                for pair in pairs
            ]
            sides += [ids, [len(sentence) for sentence in ids], dictionary]
        left_pad = getattr(self._trained.settings, "left_pad_source", True) in (True, "True")
        dataset = LanguagePairDataset(*sides, left_pad_source=left_pad, shuffle=False)
        for rows in dataset.batch_by_size(dataset.ordered_indices(), max_tokens=_BATCH_TOKENS):
            batch = dataset.collater([dataset[row] for row in rows])
            yield apply_to_sample(lambda tensor: tensor.to(self._trained.device), batch)

    def _vectors(self, batch: dict[str, Any]) -> tuple[Tokens, Tokens]:
        model, target = self._trained.model, batch["target"]
        if self._settings.features == "lexical":
            sources, table = lexical_sides(run_model(model, batch["net_input"], logits=False))
            targets = table[target]
        elif self._settings.features == "hidden":
            forward = run_model(model, batch["net_input"])
            sources, targets = (
                forward.encoder_states(FINAL_LAYER),
                forward.decoder_states(FINAL_LAYER),
            )
        else:
            source = batch["net_input"]["src_tokens"]
            real = source.ne(self._dictionaries[0].pad())
            sources = Tokens(embedding_table(model.encoder)(source), real)
            targets = embedding_table(model.decoder)(target)
        if sources.vectors.size(-1) != targets.size(-1):
            raise UserError(
                f"the source's vectors are {sources.vectors.size(-1)} wide and the target's "
                f"{targets.size(-1)}; try the other --features"
            )
        return sources, Tokens(targets, target.ne(self._dictionaries[1].pad()))

    def _costs(self, x: Tokens, y: Tokens) -> Tensor:
        if self._settings.features != "lexical":
            return cost_matrix(x.vectors, y.vectors, x.mask, y.mask)
        # The softmax adds a constant to each row of lexical_ot's cost, which changes no plan.
        scores = x.vectors @ y.vectors.transpose(1, 2)
        return Lexical.position_weight * distances(x.mask, y.mask) - scores

    def _masses(self, sentences: list[Words], mask: Tensor) -> Tensor | None:
        """With word mass, a word's tokens share one unit."""
        if not self._settings.word_mass:
            return None
        shares = [1 / len(word) for words in sentences for word in words for _ in word]
        masses = torch.zeros(mask.shape, device=mask.device)
        return masses.masked_scatter_(mask, masses.new_tensor(shares))


def _without_eos(tokens: Tokens) -> Tokens:
    """EOS is no word. It is the last real token, whichever side the padding is on."""
    seen = tokens.mask.cumsum(1)
    return Tokens(tokens.vectors, tokens.mask & (seen < seen[:, -1:]))
