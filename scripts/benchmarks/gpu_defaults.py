"""Two choices that apply to every method on a GPU, each beside the default that it replaces.

The update in multi-tensor operators is timed beside fairseq's. Attention without cuDNN is timed
beside cuDNN's, forward and backward, on shapes met for the first time and on those met again.
"""

import argparse
import contextlib
import logging
import time
from collections.abc import Iterator
from functools import partial

import torch
from gpu_common import Row, finished, parse_arguments, report
from gpu_steps import Bench
from timing import interleaved_times
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from training_step import BASELINE

from fairseq_ot.patches.patch import stock_optimizers

COLUMNS = {"what": "", "ms": ".2f", "default ms": ".2f", "over default": ".2f"}


def compared(ours: float, default: float) -> Row:
    return {"ms": 1e3 * ours, "default ms": 1e3 * default, "over default": ours / default}


def updates(precision: str, tiny: bool) -> Iterator[Row]:
    update = Bench(BASELINE, precision, tiny).stock_update(4 if tiny else 25)
    calls = {"ours": update, "default": stock_optimizers()(update)}
    yield compared(**interleaved_times(calls, 1 if tiny else 9))


def attention(device: str, tiny: bool) -> Iterator[Row]:
    """As in a Transformer of IWSLT's size, on batches of 4,096 tokens."""
    dtype, tokens = torch.float16 if device == "cuda" else torch.float32, 32 if tiny else 4096
    lengths = range(21, 22 if tiny else 26)
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

    def attend(length: int) -> None:
        x = torch.randn(tokens // length, 4, length, 128, device=device, dtype=dtype)
        mask = x.new_zeros(len(x), 1, 1, length)
        scaled_dot_product_attention(x.requires_grad_(), x, x, mask).sum().backward()

    def passes(kernels: contextlib.AbstractContextManager) -> list[float]:
        seconds = []
        with kernels:
            finished(partial(attend, 20))()  # loads the library
            for _ in "first", "again":
                start = time.perf_counter()
                finished(lambda: [attend(length) for length in lengths])()
                seconds.append((time.perf_counter() - start) / len(lengths))
        return seconds

    ours, default = passes(sdpa_kernel(others)), passes(contextlib.nullcontext())
    yield {"what": "attention, a new shape", **compared(ours[0], default[0])}
    yield {"what": "attention, a known shape", **compared(ours[1], default[1])}


def main() -> None:
    args = parse_arguments(argparse.ArgumentParser(description=__doc__))
    logging.disable(logging.INFO)
    jobs = [({"what": "attention"}, partial(attention, args.device, args.tiny))]
    for precision in "fp16", "float32":
        jobs.append(({"what": f"an update, {precision}"}, partial(updates, precision, args.tiny)))
    report(jobs, COLUMNS, args.rows)


if __name__ == "__main__":
    main()
