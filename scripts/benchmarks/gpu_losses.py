"""The losses on a GPU: the Triton kernels beside the PyTorch path and plain IPOT.

Forward and backward, cosine cost, float32. Errors are against the PyTorch path in float64, on the
first pairs of each batch. Size L is past the kernels' limit, so there ours is the PyTorch path.
Needs only torch and Triton.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch
from losses_common import (
    EPSILON,
    ITERATIONS,
    SIZES,
    STEP,
    Batch,
    Loss,
    errors,
    make_batch,
    plain_ipot,
    value_and_gradients,
)
from timing import interleaved_times, print_table

from fairseq_ot.transport import ipot_distance, reference, sinkhorn_divergence
from fairseq_ot.transport.kernels import describe_backends
from fairseq_ot.transport.problem import Ipot, Method, Sinkhorn


def pytorch_path(method: Method) -> Loss:
    return lambda *batch: reference.loss(*batch, "cosine", method)[0]


GROUPS = (
    {
        "`sinkhorn_divergence`": sinkhorn_divergence,
        "its PyTorch path": pytorch_path(Sinkhorn(EPSILON, 1e-4, debias=True)),
    },
    {
        "`ipot_distance`": ipot_distance,
        "its PyTorch path": pytorch_path(Ipot(STEP, ITERATIONS)),
        "plain PyTorch IPOT": plain_ipot,
    },
)


def finished(loss: Loss, batch: Batch) -> tuple[torch.Tensor, ...]:
    results = value_and_gradients(loss, batch)
    torch.cuda.synchronize()
    return results


def peak_bytes(call: Callable[[], object]) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def rows(device: str) -> Iterator[list[str]]:
    for size, shape in SIZES.items():
        batch = Batch(*(tensor.to(device) for tensor in make_batch(*shape)))
        for losses in GROUPS:
            truth = value_and_gradients(losses["its PyTorch path"], batch.head(4, torch.float64))
            calls = {name: partial(finished, loss, batch) for name, loss in losses.items()}
            seconds = interleaved_times(calls, 15)
            ours = next(iter(seconds.values()))
            for name, call in calls.items():
                timing = f"{seconds[name] * 1e3:.2f}", f"{seconds[name] / ours:.1f}×"
                accuracy = (f"{error:.0e}" for error in errors(call(), truth))
                yield [size, name, *timing, *accuracy, f"{peak_bytes(call) / 2**20:.0f}"]


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA device; losses.py is the benchmark for the CPU")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}.")
    print(f"Ours runs on {describe_backends()['cuda']}.\n")
    header = ["Size", "Loss", "ms", "over ours", "Value error", "Gradient error", "Peak MiB"]
    print_table(header, rows("cuda"))


if __name__ == "__main__":
    main()
