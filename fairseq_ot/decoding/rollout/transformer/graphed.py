"""The Transformer's rollout on a GPU: each step is one replay of a `StaticSteps.step`.

Whether a rollout is padded, and to what, follows from its own shape alone. A shape that has no
graph runs the same step uncaptured. So a resumed run computes just what an unbroken one does.
"""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from fairseq_ot.decoding.rollout.policy import Draw
from fairseq_ot.decoding.rollout.transformer.layers import multiply
from fairseq_ot.decoding.rollout.transformer.stack import Stack
from fairseq_ot.decoding.rollout.transformer.static import Shape, StaticSteps, Workspace
from fairseq_ot.decoding.rollout.transformer.tape import Tape
from fairseq_ot.decoding.states import FINAL_LAYER, has_hooks
from fairseq_ot.graphs.capture import Graphs, bucket, may_capture

MOST_GRAPHS = 128
_CHECKED_STEPS = 3
# The fused attention copies a mask whose rows are not a multiple of this.
_LEAST_LENGTH = 16


class _Programs:
    """What is kept for one decoder."""

    def __init__(self) -> None:
        self.graphs, self.space = Graphs("the rollout", MOST_GRAPHS), Workspace()
        self._addresses: Hashable = None

    def decode(self, stack: Stack, first: Tensor, draw: Draw) -> tuple[Tensor, Tape] | None:
        count, width = draw.target.shape
        shape = Shape(bucket(count, 2, 8), _length(width), _length(stack.source_length))
        steps = StaticSteps(self.space, shape, stack, first, draw)
        addresses = self.space.moves, *(each.data_ptr() for each in stack.decoder.parameters())
        if addresses != self._addresses:
            self._addresses = addresses
            self.graphs.clear()
        key = shape, draw.rule, tuple(stack.noise), stack.like.dtype, stack.state_dtype
        if key not in self.graphs and self.graphs.has_room:
            self._capture(key, steps, stack, min(width, _CHECKED_STEPS))
            steps.rewind()
        if self.graphs.has_failed:
            return None
        step = self.graphs[key].replay if key in self.graphs else steps.step
        for _ in range(width):
            step()
        return steps.sequence(width), steps.tape(width)

    @torch.no_grad()
    def _capture(self, key: Hashable, steps: StaticSteps, stack: Stack, count: int) -> None:
        """Keep the graph if its first steps are the eager ones. This waits for the device."""

        def outcome(step: Any) -> tuple[Tensor, Tensor]:
            steps.rewind()
            for _ in range(count):
                step()
            return steps.sequence(count), steps.results(count)

        tokens, results = outcome(steps.step)
        if not results.isfinite().all():  # An overflow says nothing about a graph.
            return
        steps.forget()
        if (graph := self.graphs.capture(steps.step)) is None:
            return
        replayed_tokens, replayed = outcome(graph.replay)
        if not torch.equal(replayed_tokens, tokens):
            self.graphs.give_up("a graph chose other tokens than the eager step")
            return
        counts, dtype = [len(tokens)] * count, stack.like.dtype
        taped, eager = (
            stack.read_all(tokens, counts, linear, FINAL_LAYER)
            for linear in (steps.tape(count).replay, multiply)
        )
        pairs = (replayed, results), (taped, eager)
        if all(self.graphs.agree(*pair, dtype, "result") for pair in pairs):
            self.graphs[key] = graph


_PROGRAMS: WeakKeyDictionary[Any, _Programs] = WeakKeyDictionary()


def decode_by_graph(stack: Stack, first: Tensor, draw: Draw) -> tuple[Tensor, Tape] | None:
    """The (n, 1) `first` tokens and those after them, and the tape. None asks for eager steps."""
    decoder = stack.decoder
    # A replay would call no hook.
    if not may_capture(first) or any(map(has_hooks, decoder.modules())):
        return None
    programs = _PROGRAMS.setdefault(decoder, _Programs())
    result = None
    try:
        if not programs.graphs.has_failed:
            result = programs.decode(stack, first, draw)
    except torch.cuda.OutOfMemoryError:
        programs.graphs.give_up("its graphs ran out of memory")
    if result is None:
        programs.space = Workspace()
    return result


def _length(tokens: int) -> int:
    return bucket(tokens + -tokens % _LEAST_LENGTH or 1, 2)
