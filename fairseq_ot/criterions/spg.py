"""Softmax policy gradient (Ding and Soricut 2017), as we read it from secondary sources."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_ot.criterions.base import Sample
from fairseq_ot.criterions.baseline import BaselineCriterion, begin_decoding
from fairseq_ot.criterions.flags import Config, option
from fairseq_ot.criterions.rewards import (
    NO_WORD,
    REWARDS,
    Reward,
    RewardName,
    reward_option,
    words_of,
)
from fairseq_ot.decoding.choice import draw_tokens
from fairseq_ot.decoding.rollout.loop import roll_out
from fairseq_ot.decoding.rollout.policy import Draw, Step
from fairseq_ot.objectives.monitor import Logs


@dataclass
class SPGConfig(Config):
    reward: RewardName = reward_option()
    spg_drop: float = option(
        0.2, "probability that a token is drawn from the model alone, and not trained on", 0, 1
    )


@register_criterion("spg", dataclass=SPGConfig)
class SPGCriterion(BaselineCriterion):
    """Each token is drawn ∝ p · exp(w · reward increment), and trained on where w ≠ 0.

    w is 0 with probability --spg-drop, and otherwise so large that we take its limit: the draw is
    ∝ p among the tokens of the highest increment. A repeat, an early EOS and a word in the place
    of the reference's EOS each cost 1. A sample that has followed the reference so far goes on
    following it, which settles ties and makes --spg-drop 0 cross-entropy.
    """

    def check_task(self) -> None:
        super().check_task()
        self.targets.require_sentences(ending_at_eos=True)

    def train_loss(self, model: Any, sample: Sample) -> tuple[Tensor, Logs]:
        target = sample["target"]
        guided = torch.rand(target.shape, device=target.device) >= self.cfg.spg_drop
        given = self.targets.given_mask(target)
        policy = Draw(target, self.padding_idx, given=given, guide=self.draw, guided=guided)
        forward = begin_decoding(model, sample)
        rollout = roll_out(forward, target.ne(self.padding_idx), policy)
        words = self.words(forward, rollout.tokens, rollout.states, trained=guided)
        return self.partial_cross_entropy(words, rollout, sample)

    @cached_property
    def draw(self) -> "Proposal":
        return Proposal(REWARDS[self.cfg.reward], self.task.target_dictionary, self.targets.given)


@dataclass(frozen=True, eq=False)
class Proposal:
    """The `Guide` of SPG. The first `start` tokens of a sentence are given, and earn no reward."""

    reward: Reward
    dictionary: Any
    start: int

    def __call__(
        self, step: Step, target: Tensor, guided: Tensor, uniform: Tensor | None = None
    ) -> Tensor:
        """One token for each of n sentences; `guided` (n,) is True where w ≠ 0."""
        places = torch.arange(step.history.size(1), device=target.device)
        allowed = self._best_words(step, target, places) | ~guided.unsqueeze(1)
        logits = step.logits.masked_fill(~allowed, -torch.inf)
        drawn = draw_tokens(logits, 1, self.dictionary.pad(), uniform)
        reference = step.column(target)
        on_track = (step.history.eq(target[:, : len(places)]) | (places >= step.position)).all(1)
        at_end = reference.eq(self.dictionary.eos())
        return torch.where(guided & (on_track | at_end), reference, drawn)

    def _best_words(self, step: Step, target: Tensor, places: Tensor) -> Tensor:
        """(n, V): the words of the highest increment.

        Words outside the reference all score alike, so one stand-in is scored for them.
        """
        dictionary, start = self.dictionary, self.start
        reference = words_of(target[:, start:], dictionary)
        words = torch.cat([reference, torch.full_like(reference[:, :1], NO_WORD)], 1)
        # The history is moved right, until its latest token is in the last column.
        places = places + (step.position - len(places))
        history = step.history.index_select(1, places.clamp(min=0))
        prefixes = history.masked_fill(places < start, NO_WORD)
        scores = self.reward.score_extensions(prefixes, reference, words)
        previous = history[:, -1:].masked_fill(places[-1:] < 0, dictionary.pad())
        scores = scores - words.unsqueeze(2).eq(previous.unsqueeze(1)).sum(2)
        best = scores.eq(scores.amax(1, keepdim=True))
        allowed = best[:, -1:].repeat(1, step.logits.size(1))
        allowed.scatter_(1, target[:, start:], best[:, :-1])
        allowed.scatter_(1, previous, False)
        allowed[:, dictionary.eos()] = False
        return allowed
