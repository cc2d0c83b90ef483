"""The losses on the CPU beside GeomLoss, POT and plain PyTorch: time, accuracy and memory.

Forward and backward, cosine cost, float32. Errors are against float64, on the first pairs of each
batch: POT run to convergence for the divergence, and plain IPOT for IPOT. The peers get every
advantage that we know of: vectors normalised once, no autograd through their iterations, and
denormal numbers flushed to zero.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial

import geomloss
import ot
import torch
from losses_common import (
    EPSILON,
    SIZES,
    WIDTH,
    Batch,
    Loss,
    equal_masses,
    errors,
    geomloss_divergence,
    make_batch,
    plain_ipot,
    value_and_gradients,
)
from timing import interleaved_times, peak_tensor_bytes, print_table
from torch import Tensor
from torch.nn.functional import normalize

from fairseq_ot.transport import ipot_distance, sinkhorn_divergence
from fairseq_ot.transport.kernels import describe_backends

CHECKED_PAIRS = 4
PROMISED_ERRORS = (1e-4, 3e-3)
Clock = Callable[[], float]


def pot_divergence(
    x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor, *, method: str, tolerance: float
) -> Tensor:
    def term(u: Tensor, v: Tensor, a: Tensor, b: Tensor) -> Tensor:
        costs = 1 - u @ v.mT
        fixed = costs.detach()
        result = ot.solve_batch(fixed, EPSILON, a, b, 5000, tolerance, method, grad="detach")
        return result.value + (result.plan * (costs - fixed)).sum((1, 2))

    # POT's entropy differs from our KL by the masses' entropies, which cancel in the divergence.
    x, y = normalize(x, dim=2), normalize(y, dim=2)
    a, b = equal_masses(x_mask, x), equal_masses(y_mask, y)
    return term(x, y, a, b) - term(x, x, a, a) / 2 - term(y, y, b, b) / 2


def fastest_pot(batch: Batch, truth: tuple[Tensor, ...], clock: Clock) -> tuple[str, Loss]:
    """POT's fastest method, at the loosest tolerance that is as accurate as we promise to be."""
    sample, accurate = batch.head(CHECKED_PAIRS, torch.float32), {}
    for method in "sinkhorn", "log_sinkhorn":
        for tolerance in 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6:
            loss = partial(pot_divergence, method=method, tolerance=tolerance)
            value_error, gradient_error = errors(value_and_gradients(loss, sample), truth)
            if value_error <= PROMISED_ERRORS[0] and gradient_error <= PROMISED_ERRORS[1]:
                accurate[f"POT `{method}`, tol {tolerance:g}"] = loss
                break
    calls = {name: partial(value_and_gradients, loss, batch) for name, loss in accurate.items()}
    seconds = interleaved_times(calls, 1, clock)
    name = min(seconds, key=seconds.get)
    return name, accurate[name]


def products_alone(batch: Batch, debias: bool) -> Callable[[], None]:
    """The floor: `torch.bmm` for the costs and their gradients, at the mean lengths, unpadded."""
    lengths = (round(mask.sum().item() / len(mask)) for mask in (batch.x_mask, batch.y_mask))
    x, y = (torch.randn(len(batch.x), length, WIDTH) for length in lengths)

    def multiply() -> None:
        weights = x @ y.mT
        weights @ y, weights.mT @ x
        if debias:
            (x @ x.mT) @ x, (y @ y.mT) @ y

    return multiply


def compare(
    batch: Batch,
    losses: dict[str, Loss],
    truth: tuple[Tensor, ...],
    clock: Clock,
    threads: list[int],
) -> Iterator[list[str]]:
    """Table rows for the losses, of which the first is ours, and for the floor."""
    ours = next(iter(losses))
    calls = {name: partial(value_and_gradients, loss, batch) for name, loss in losses.items()}
    calls["products alone"] = products_alone(batch, losses[ours] is sinkhorn_divergence)
    timings = []
    for count in threads:
        torch.set_num_threads(count)
        timings.append(interleaved_times(calls, 9, clock))
    torch.set_num_threads(1)
    for name, call in calls.items():
        row = [name]
        for seconds in timings:
            row += [f"{seconds[name] * 1e3:.1f}", f"{seconds[name] / seconds[ours]:.2f}×"]
        accuracy = [f"{e:.0e}" for e in errors(call(), truth)] if name in losses else ["", ""]
        yield [*row, *accuracy, f"{peak_tensor_bytes(call) / 2**20:.0f}"]


def peer_rows(clock: Clock, threads: list[int]) -> Iterator[list[str]]:
    for size, shape in SIZES.items():
        batch = make_batch(*shape)
        exact = batch.head(CHECKED_PAIRS, torch.float64)
        truth = value_and_gradients(
            partial(pot_divergence, method="sinkhorn", tolerance=1e-7), exact
        )
        pot_name, pot = fastest_pot(batch, truth, clock)
        divergences = {
            "`sinkhorn_divergence`": sinkhorn_divergence,
            "GeomLoss": geomloss_divergence,
            pot_name: pot,
        }
        ipots = {"`ipot_distance`": ipot_distance, "plain PyTorch IPOT": plain_ipot}
        for losses, expected in (
            (divergences, truth),
            (ipots, value_and_gradients(plain_ipot, exact)),
        ):
            yield from ([size, *row] for row in compare(batch, losses, expected, clock, threads))


def growth_rows(clock: Clock) -> Iterator[list[str]]:
    """At ten times the length, N·M is 100 times as large."""
    for loss in sinkhorn_divergence, ipot_distance:
        for short in 30, 100:
            batches = (make_batch(4, (n, n), (n, n)) for n in (short, 10 * short))
            calls = {str(b.x.shape[1]): partial(value_and_gradients, loss, b) for b in batches}
            seconds = list(interleaved_times(calls, 5, clock).values())
            peaks = [peak_tensor_bytes(call) for call in calls.values()]
            growth = [f"{after / before:.0f}×" for before, after in (seconds, peaks)]
            yield [f"`{loss.__name__}`", " to ".join(calls), *growth]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine: CPU time, on one thread only"
    )
    cpu_time = parser.parse_args().cpu_time
    clock, threads = (time.process_time, [1]) if cpu_time else (time.perf_counter, [1, 2])
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)

    print(f"torch {torch.__version__}, POT {ot.__version__}, GeomLoss {geomloss.__version__}.")
    print(f"Ours runs on {describe_backends()['cpu']}.\n")
    timing_columns = [name for n in threads for name in (f"ms, {n} thread(s)", "over ours")]
    header = ["Size", "Loss", *timing_columns, "Value error", "Gradient error", "Peak MiB"]
    print_table(header, peer_rows(clock, threads))
    print_table(["Loss", "Tokens a side", "Time", "Peak memory"], growth_rows(clock))


if __name__ == "__main__":
    main()
