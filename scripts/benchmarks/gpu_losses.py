"""The losses on a GPU: the Triton kernels beside the PyTorch path, GeomLoss and plain IPOT.

Forward and backward, cosine cost, float32. Errors are against the PyTorch path in float64, on the
first pairs of each batch. Size L is past the registers, so there the kernels sweep strips.
Needs only torch and Triton.
"""

import argparse
import importlib.util
import warnings
from collections.abc import Iterator
from functools import partial

import torch
from gpu_common import Row, finished, parse_arguments, peak_mebibytes, report
from losses_common import (
    EPSILON,
    ITERATIONS,
    SIZES,
    STEP,
    Batch,
    Loss,
    errors,
    geomloss_divergence,
    make_batch,
    plain_ipot,
    value_and_gradients,
)
from timing import interleaved_times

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
        "unbalanced divergence": partial(sinkhorn_divergence, unbalanced=0.5),
        "its PyTorch path": pytorch_path(Sinkhorn(EPSILON, 1e-4, debias=True, unbalanced=0.5)),
    },
    {
        "`ipot_distance`": ipot_distance,
        "its PyTorch path": pytorch_path(Ipot(STEP, ITERATIONS)),
        "plain PyTorch IPOT": plain_ipot,
    },
)


COLUMNS = {"size": "", "loss": "", "ms": ".2f", "over ours": ".1f"}
COLUMNS |= {"value error": ".0e", "gradient error": ".0e", "peak MiB": ".0f"}
TINY = {"tiny": (2, (3, 4), (3, 5))}


def measure(losses: dict[str, Loss], shape: tuple, args: argparse.Namespace) -> Iterator[Row]:
    batch = Batch(*(tensor.to(args.device) for tensor in make_batch(*shape)))
    truth = value_and_gradients(losses["its PyTorch path"], batch.head(4, torch.float64))
    calls = {name: finished(partial(value_and_gradients, f, batch)) for name, f in losses.items()}
    seconds = interleaved_times(calls, 1 if args.tiny else 9)
    ours = next(iter(seconds.values()))
    for name, call in calls.items():
        row = {"loss": name, "ms": seconds[name] * 1e3, "over ours": seconds[name] / ours}
        row["value error"], row["gradient error"] = errors(call(), truth)
        yield row | {"peak MiB": peak_mebibytes(call)}


def main() -> None:
    args = parse_arguments(argparse.ArgumentParser(description=__doc__))
    print(f"torch {torch.__version__}. Ours runs on {describe_backends()[args.device]}.\n")
    if importlib.util.find_spec("geomloss"):
        GROUPS[0]["GeomLoss"] = geomloss_divergence
    else:
        print("GeomLoss is not installed, and is left out.\n")
    # A path that has fallen back must not be reported under the fast one's name.
    warnings.filterwarnings("error", "transport on cuda")
    jobs = (
        ({"size": size}, partial(measure, losses, shape, args))
        for size, shape in (TINY if args.tiny else SIZES).items()
        for losses in GROUPS
    )
    report(jobs, COLUMNS, args.rows)


if __name__ == "__main__":
    main()
