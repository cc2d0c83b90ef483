"""The Transformer's rollout with `static.step` under torch.compile, checked before it is used."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from fairseq_ot.decoding.rollout.transformer import static
from fairseq_ot.decoding.rollout.transformer.dropout import INPUT
from fairseq_ot.decoding.rollout.transformer.eager import TransformerStepper
from fairseq_ot.decoding.rollout.transformer.layers import multiply
from fairseq_ot.decoding.rollout.transformer.stack import Stack
from fairseq_ot.decoding.rollout.transformer.static import Shape, Workspace
from fairseq_ot.decoding.rollout.transformer.tape import Tape
from fairseq_ot.decoding.states import FINAL_LAYER, ForwardPass

SWITCH = "FAIRSEQ_OT_COMPILE_ROLLOUT"
MOST_SHAPES = 12
_LEAST = Shape(rows=8, length=16)
# A CUDA graph is warmed up by its first call, recorded by the second and replayed from the third.
_CHECKED_STEPS = 4
# Relative errors allowed: float32 products may run in TF32.
_ALLOWED = {torch.float16: 2e-2, torch.bfloat16: 8e-2}
_ALLOWED_OTHERWISE = 1e-2
# torch stops at 8 variants of one function, and all the decoders of a process share ours.
_MOST_VARIANTS = 20 * MOST_SHAPES


class CompiledStepper(TransformerStepper):
    """It takes the eager steps wherever the compiled ones are not known to be right."""

    @staticmethod
    def supports(decoder: Any) -> bool:
        """Validation stays eager: without dropout, each shape would be compiled a second time."""
        wanted = os.environ.get(SWITCH, "") not in ("", "0")
        return wanted and decoder.training and Stack.supports(decoder)

    def __init__(self, forward: ForwardPass, rows: Tensor, width: int) -> None:
        super().__init__(forward, rows, width)
        stack, self._steps = self._stack, None
        kind = (stack.like.device, stack.like.dtype, stack.state_dtype)
        by_kind = _PROGRAMS.setdefault(forward.decoder, {})
        if kind not in by_kind:
            by_kind[kind] = _Program()
        program = by_kind[kind]
        shape = program.shape_for(len(rows), max(width, stack.source_length))
        if shape is not None and program.is_right(stack, shape, forward.inputs[rows]):
            self._steps = _Steps(program, stack, shape, self._tape)
            self._caches.clear()

    def step(self, prefix: Tensor) -> Tensor:
        if self._steps is None:
            return super().step(prefix)
        self._counts.append(prefix.size(0))
        return self._steps.advance(prefix)

    def states(self, inputs: Tensor, layer: int) -> Tensor:
        self._steps = None
        return super().states(inputs, layer)


@dataclass
class _Program:
    """What is kept for one decoder, on one device and in one precision."""

    workspace: Workspace = field(default_factory=Workspace)
    step: Callable[[static.Inputs], tuple[Tensor, Tensor, list[int]]] | None = None
    checked: set[Shape] = field(default_factory=set)
    failed: bool = False

    def shape_for(self, rows: int, length: int) -> Shape | None:
        """Powers of two. Spare rows cost a GPU less than another compilation does."""
        sizes = zip((rows, length), _LEAST, strict=True)
        new = Shape(*(max(1 << (size - 1).bit_length(), least) for size, least in sizes))
        roomy = [s for s in self.checked if s.length == new.length and s.rows >= new.rows]
        if self.failed or (not roomy and len(self.checked) == MOST_SHAPES):
            return None
        return min(roomy, default=new)

    def is_right(self, stack: Stack, shape: Shape, inputs: Tensor) -> bool:
        """Compile and check a new shape. This waits for the device, and draws no random number."""
        if shape in self.checked:
            return True
        inputs = inputs[:, :_CHECKED_STEPS]
        counts = [len(inputs)] * inputs.size(1)
        with torch.no_grad():
            expected = stack.read_all(inputs, counts, multiply, FINAL_LAYER).float()
        if not expected.isfinite().all():  # An overflow says nothing about the compiler.
            return False
        try:
            self.step = self.step or _compile(stack.like.device)
            found = self._trial(stack, shape, inputs, counts)
        except Exception as error:  # Tracing, Triton and the C++ compiler raise many types.
            return self._fail(f"{type(error).__name__}: {' '.join(str(error).split()):.200}")
        finally:
            # Older torch would give later passes the check's casts, which have no graph.
            torch.clear_autocast_cache()
        difference = ((found - expected).norm() / expected.norm()).item()
        if not difference <= _ALLOWED.get(stack.like.dtype, _ALLOWED_OTHERWISE):
            return self._fail(f"its states are off by {difference:.1%}")
        self.checked.add(shape)
        return True

    @torch.no_grad()
    def _trial(self, stack: Stack, shape: Shape, inputs: Tensor, counts: list[int]) -> Tensor:
        """The states that the steps give, and those that their tape gives, stacked."""
        tape = Tape(sum(counts))
        steps = _Steps(self, stack, shape, tape)
        given = [steps.advance(inputs[:, : end + 1]).clone() for end in range(len(counts))]
        tape.rewind()
        replayed = stack.read_all(inputs, counts, tape.replay, FINAL_LAYER)
        return torch.stack([torch.stack(given, 1), replayed]).float()

    def _fail(self, cause: str) -> bool:
        self.failed, self.workspace = True, Workspace()
        warnings.warn(
            f"the rollout runs uncompiled, since its compiled step failed the self-check "
            f"({cause}); check that torch.compile works here, or unset {SWITCH}",
            RuntimeWarning,
            stacklevel=1,
        )
        return False


_PROGRAMS: WeakKeyDictionary[Any, dict[object, _Program]] = WeakKeyDictionary()


class _Steps:
    """The compiled steps of one rollout, which they record on `tape`."""

    def __init__(self, program: _Program, stack: Stack, shape: Shape, tape: Tape) -> None:
        assert program.step is not None
        self._step, self._stack, self._tape = program.step, stack, tape
        self._inputs, self._noise = program.workspace.load(stack, shape)
        self._done = 0

    @torch.no_grad()
    def advance(self, prefix: Tensor) -> Tensor:
        """See `Stepper.step`. The next step may overwrite the result."""
        stack, inputs, count = self._stack, self._inputs, prefix.size(0)
        tokens = slice(self._done, self._done + count)
        self._done += count
        noise = stack.noise[INPUT][tokens] if INPUT in stack.noise else None
        inputs.x[:count] = stack.embed_last(prefix, noise)
        inputs.position.fill_(prefix.size(1) - 1)
        if inputs.sites:
            inputs.noise[:count] = self._noise[tokens]
        with stack.without_autocast(), torch._dynamo.config.patch(cache_size_limit=_MOST_VARIANTS):
            x, results, widths = self._step(inputs)
        self._tape.begin_step(count)
        self._tape.record_all(results[:count], widths)
        return stack.features(x[:count])


def _compile(device: torch.device) -> Callable[..., Any]:
    mode = "reduce-overhead" if device.type == "cuda" else None
    return torch.compile(static.step, fullgraph=True, dynamic=False, mode=mode)
