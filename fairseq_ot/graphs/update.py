"""A micro-batch's forward and backward pass as one replay. fairseq keeps the rest of an update.

A batch is padded to its shape whether it is then replayed or not. So its dropout does not depend on
which graphs exist, and a resumed run computes just what an unbroken one does. Only an update with
diagnostics is left to the task.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from fairseq import utils
from fairseq.optim.amp_optimizer import AMPOptimizer
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from fairseq_ot.decoding.states import has_hooks
from fairseq_ot.graphs.batches import COUNTS, PaddedBatch, Sample, Shape, counts_of, is_text
from fairseq_ot.graphs.capture import Graphs, without_graphs
from fairseq_ot.graphs.obstacles import is_known, obstacle

logger = logging.getLogger(__name__)

Logs = dict[str, Any]

BY_DEFAULT = False  # until scripts/gpu.sh has passed the graphs on a real card
MOST_GRAPHS = 96
# What Adam may yet allocate for each parameter, when the first graph is captured.
_OPTIMIZER_BYTES = 16


@dataclass
class _Outcome:
    """What a pass leaves besides gradients: which weights have one, and how to read its logs."""

    used: list[int]
    numbers: Tensor
    """The logs that are tensors, under `names`."""
    names: list[str]
    counts: dict[str, str]
    """The logs that are one of the batch's counts."""
    constants: Logs

    def logs(self, sample: Sample) -> Logs:
        sizes = counts_of(sample)
        logs = dict(zip(self.names, self.numbers.clone().unbind(), strict=True))
        return logs | {name: sizes[count] for name, count in self.counts.items()} | self.constants


@dataclass
class _Captured:
    graph: Any
    outcome: _Outcome
    kept: list[Tensor]
    """Masks and tables that the graph reads, and that the model replaces when they grow."""
    is_checked: bool = False


class Updates:
    """Stands in for the task's `train_step`, for one model and one criterion."""

    def __init__(self, model: Any, wrapper: Any, criterion: Any) -> None:
        self._model, self._criterion = model, criterion
        self._ddp = wrapper if isinstance(wrapper, DistributedDataParallel) else None
        self._graphs = Graphs("the update", MOST_GRAPHS)
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._flat = self._weights[0].new_empty(sum(p.numel() for p in self._weights))
        parts = self._flat.split([p.numel() for p in self._weights])
        self._gradients = [part.view_as(p) for part, p in zip(parts, self._weights, strict=True)]
        self._one, self._scale, self._number = (self._flat.new_ones(()).float() for _ in range(3))
        self._one.requires_grad_()
        self._batches: dict[Shape, PaddedBatch] = {}
        self._addresses: list[int] = []
        limits = utils.resolve_max_positions(model.max_positions())
        self._longest = int(min(limits) if isinstance(limits, tuple) else limits)

    @classmethod
    def if_wanted(cls, wrapped: Any, criterion: Any, sample: Sample) -> "Updates | None":
        """Several workers have not met a real card, so they too must ask."""
        wrapper = wrapped.module if type(wrapped).__name__ == "ModuleProxyWrapper" else None
        model, cfg = wrapped if wrapper is None else wrapper.module, criterion.cfg
        is_default = BY_DEFAULT and wrapper is None and not cfg.no_cuda_graphs
        is_default = is_default and is_known(model, criterion)
        if not (next(model.parameters()).is_cuda and (cfg.cuda_graphs or is_default)):
            return None
        if cause := obstacle(model, wrapper, criterion, sample):
            say = logger.warning if cfg.cuda_graphs else logger.info
            say("the update runs without CUDA graphs, since %s", cause)
            return None
        logger.info("forward and backward run as CUDA graphs; --no-cuda-graphs turns that off")
        return cls(model, wrapper, criterion)

    def train_step(
        self, eager: Callable[[Any], Any], sample: Sample, optimizer: Any, ignore_grad: bool
    ) -> tuple[Tensor, Any, Logs]:
        """`eager` takes a model, and makes the task's own step with it."""
        logs, moment = None, self._criterion.moment()
        # After NaN gradients, fairseq repeats the step with hooks that look for their source.
        is_eager = self._graphs.has_failed or moment.is_measured or has_hooks(self._model)
        if not is_eager and is_text(sample):
            try:
                logs = self._padded_step(sample, moment, optimizer, ignore_grad)
            except torch.cuda.OutOfMemoryError:
                self._graphs.give_up("a padded batch ran out of memory")
        result = eager(self._model) if logs is None else (logs["loss"], logs["sample_size"], logs)
        if self._ddp is not None and self._ddp.require_backward_grad_sync:
            self._average_over_workers(self._ddp.process_group)
        return result

    def _padded_step(self, sample: Sample, moment: Any, optimizer: Any, ignore_grad: bool) -> Logs:
        if self._criterion.targets.is_parallel:
            sample["prev_target"] = self._criterion.task.inject_noise(sample["target"])
        shape = Shape.holding(sample, self._longest)
        batch = self._load(shape, sample)
        # Whatever an optimizer does to a loss, its scale comes out as this gradient.
        self._one.grad = None
        optimizer.backward(self._one * float(not ignore_grad))
        self._scale.copy_(self._one.grad)
        self._number.fill_(moment.number)
        if all(weight.grad is None for weight in self._weights):
            self._flat.zero_()
        if (addresses := [weight.data_ptr() for weight in self._weights]) != self._addresses:
            self._addresses = addresses
            self._graphs.clear()

        # The task of the non-autoregressive models never turns autocast on.
        is_amp = isinstance(optimizer, AMPOptimizer) and not self._criterion.targets.is_parallel
        key = shape, moment.kind, is_amp
        captured = self._graphs.get(key)
        if captured is not None and captured.is_checked:
            captured.graph.replay()
            outcome = captured.outcome
            logs = outcome.logs(sample) | moment.logs
        elif captured is not None and not ignore_grad:
            outcome = self._check(captured, batch, is_amp, moment.logs)
            logs = outcome.logs(sample)
        else:
            outcome = self._pass(batch, is_amp)
            logs = outcome.logs(sample)
            is_wanted = key not in self._graphs and self._graphs.has_room
            # A pass that overflowed may have left a first-use check, which waits, for the next.
            if is_wanted and outcome.numbers.isfinite().all():
                self._capture(key, batch, is_amp, outcome.numbers)
        for index in outcome.used:
            self._weights[index].grad = self._gradients[index]
        return logs

    def _load(self, shape: Shape, sample: Sample) -> Sample:
        if (batch := self._batches.get(shape)) is None:
            pad = self._criterion.padding_idx
            source_pad = getattr(self._model, "encoder", self._model.decoder).dictionary.pad()
            batch = PaddedBatch(shape, sample, source_pad, pad)
            if self._graphs.has_room:
                self._batches[shape] = batch
        batch.load(sample)
        return batch.sample

    def _pass(self, batch: Sample, is_amp: bool, numbers: Tensor | None = None) -> _Outcome:
        """Add the batch's gradients to ours. This is what is captured."""
        # A capture can replay no other graph, and the eager pass must be the same computation.
        with without_graphs(), self._criterion.holding(self._number), self._aliased() as aliases:
            with torch.autocast("cuda", enabled=is_amp):
                loss, _, logs = self._criterion(self._model, batch)
            loss *= self._scale != 0  # In place, as fairseq has it, so a dummy batch logs no loss.
            found = torch.autograd.grad(loss * self._scale, aliases, allow_unused=True)
        used = [index for index, each in enumerate(found) if each is not None]
        torch._foreach_add_([self._gradients[i] for i in used], [found[i] for i in used])

        counts = {name: count for name in logs for count in COUNTS if logs[name] is batch[count]}
        names = [name for name in logs if isinstance(logs[name], Tensor) and name not in counts]
        numbers = torch.stack([logs[name].detach().double() for name in names], out=numbers)
        constants = {name: each for name, each in logs.items() if not isinstance(each, Tensor)}
        return _Outcome(used, numbers, names, counts, constants)

    @contextmanager
    def _aliased(self) -> Iterator[list[nn.Parameter]]:
        """Give the model new parameters on the same memory.

        Autograd ties a parameter to the stream of any pass that is still alive, as DDP's always
        is, and a capture may not touch another stream. `torch.func.functional_call` would not put
        back the weights of a module that has two names, as shared embeddings do.
        """
        aliases = {id(weight): nn.Parameter(weight.detach()) for weight in self._weights}
        places = [
            (module, name, weight)
            for module in self._model.modules()
            for name, weight in module.named_parameters(recurse=False, remove_duplicate=False)
            if id(weight) in aliases
        ]
        try:
            for module, name, weight in places:
                setattr(module, name, aliases[id(weight)])
            yield list(aliases.values())
        finally:
            for module, name, weight in places:
                setattr(module, name, weight)

    def _capture(self, key: Any, batch: Sample, is_amp: bool, numbers: Tensor) -> None:
        outcomes, spare = list[_Outcome](), _OPTIMIZER_BYTES * len(self._flat)
        graph = self._graphs.capture(
            lambda: outcomes.append(self._pass(batch, is_amp, numbers)), spare
        )
        if graph is not None:
            attributes = (each for m in self._model.modules() for each in vars(m).values())
            kept = [each for each in attributes if isinstance(each, Tensor)]
            self._graphs[key] = _Captured(graph, outcomes[0], kept)

    def _check(self, captured: _Captured, batch: Sample, is_amp: bool, logs: Logs) -> _Outcome:
        """Make a graph's first replay, and the eager pass that counts.

        The batch is a later one than at the capture, so that a value baked in shows.
        """
        earlier = self._flat.clone()
        try:
            with torch.random.fork_rng([self._flat.device]):
                self._flat.zero_()
                captured.graph.replay()
            replayed = self._flat.clone()
            self._flat.zero_()
            outcome, theirs = self._pass(batch, is_amp), captured.outcome
            dtype = torch.get_autocast_dtype("cuda") if is_amp else self._flat.dtype
            if (outcome.names, outcome.constants) != (theirs.names, theirs.constants | logs):
                self._graphs.give_up("a graph's logs hold a number of an earlier batch")
            elif self._flat.isfinite().all() & outcome.numbers.isfinite().all():  # or try again
                captured.is_checked = self._graphs.agree(
                    theirs.numbers, outcome.numbers, dtype, "loss"
                ) and self._graphs.agree(replayed, self._flat, dtype, "gradient")
            earlier += self._flat
        finally:
            self._flat.copy_(earlier)
        return outcome

    def _average_over_workers(self, group: Any) -> None:
        """What DDP's hooks would do, which no replay calls. Workers may differ in what they ran."""
        for weight, gradient in zip(self._weights, self._gradients, strict=True):
            if weight.grad is None:
                weight.grad = gradient.zero_()
            elif weight.grad.data_ptr() != gradient.data_ptr():
                weight.grad = gradient.copy_(weight.grad)
        distributed.all_reduce(self._flat.div_(distributed.get_world_size(group)), group=group)
