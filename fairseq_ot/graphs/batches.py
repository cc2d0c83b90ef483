"""A batch at fixed addresses, padded to one of a few shapes."""

from typing import Any, NamedTuple

from torch import Tensor

from fairseq_ot.graphs.capture import bucket

Sample = dict[str, Any]

# Sizes in each octave. On IWSLT14 that makes about 50 shapes, and 1.2 times the tokens.
_STEPS = 4
_LEAST_LENGTH = 8
_INPUTS = {"src_tokens", "src_lengths", "prev_output_tokens"}
COUNTS = "ntokens", "real_sentences"
"""The numbers of a padded batch that are tensors, since they differ from replay to replay."""


class Shape(NamedTuple):
    rows: int
    source: int
    target: int

    @classmethod
    def holding(cls, sample: Sample, longest: int) -> "Shape":
        """Sides of a like length get the same one, up to the model's `longest`."""
        sides = sample["net_input"]["src_tokens"].size(1), sample["target"].size(1)
        most = bucket(max(sides), _STEPS, _LEAST_LENGTH)
        lengths = (most if 2 * n > most else bucket(n, _STEPS // 2, _LEAST_LENGTH) for n in sides)
        source, target = (max(min(m, longest), n) for m, n in zip(lengths, sides, strict=True))
        return cls(bucket(len(sample["target"]), _STEPS), source, target)


def is_text(sample: Sample) -> bool:
    inputs = sample.get("net_input", {})
    sides = inputs.get("src_tokens"), sample.get("target")
    are_tokens = all(isinstance(each, Tensor) and each.dim() == 2 for each in sides)
    return are_tokens and inputs.keys() <= _INPUTS and not sides[0].is_floating_point()


def counts_of(sample: Sample) -> dict[str, int]:
    return dict(zip(COUNTS, (sample["ntokens"], len(sample["target"])), strict=True))


class PaddedBatch:
    """Spare columns are padding. Spare rows have the first row's inputs, and no target.

    A row whose inputs were all padding would attend to nothing, and give NaN.
    """

    def __init__(self, shape: Shape, like: Sample, source_pad: int, target_pad: int) -> None:
        self._pads = {"src_tokens": source_pad}
        self._target_pad = target_pad

        def empty(name: str, given: Tensor) -> Tensor:
            length = shape.source if name == "src_tokens" else shape.target
            return given.new_empty((shape.rows, length)[: given.dim()])

        self.sample: Sample = {name: like["target"].new_empty(()) for name in COUNTS}
        self.sample |= {n: empty(n, like[n]) for n in ("target", "prev_target") if n in like}
        self.sample["net_input"] = {n: empty(n, each) for n, each in like["net_input"].items()}

    def load(self, sample: Sample) -> None:
        for name, number in counts_of(sample).items():
            self.sample[name].fill_(number)
        for ours, theirs in (self.sample, sample), (self.sample["net_input"], sample["net_input"]):
            for name in ours.keys() - {*COUNTS, "net_input"}:
                self._copy(name, ours[name], theirs[name])

    def _copy(self, name: str, held: Tensor, given: Tensor) -> None:
        if held.dim() == 2 and held.shape != given.shape:
            held = held.fill_(self._pads.get(name, self._target_pad))[:, : given.size(1)]
        held[: len(given)].copy_(given)
        if name != "target" and len(given) < len(held):
            held[len(given) :].copy_(given[:1])
