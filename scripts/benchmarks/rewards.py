"""The share of a MIXER or SPG training step that goes into rewards.

Takes the --source and --target of training_step.py.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch
from timing import print_table
from training_step import MODELS, Bench

from fairseq_ot.criterions.rewards import Reward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source", type=Path, required=True)
    parser.add_argument("--target", type=Path, required=True)
    parser.add_argument("--model", choices=MODELS, default="small")
    parser.add_argument("--batches", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    bench = Bench(args.model, args.source, args.target, args.batches)
    spent: list[float] = []

    def timed(method: Callable) -> Callable:
        def call(*arguments: object) -> torch.Tensor:
            start = time.perf_counter()
            result = method(*arguments)
            spent.append(time.perf_counter() - start)
            return result

        return call

    rows = []
    methods = {name: timed(getattr(Reward, name)) for name in ("score", "score_extensions")}
    with mock.patch.multiple(Reward, **methods):
        for flags in ("mixer --mixer-start-update 0", "spg"):
            for reward in ("bleu", "rouge"):
                criterion = bench.criterion(f"{flags} --reward {reward}")
                bench.train(criterion, bench.batches[:1])
                spent.clear()
                start = time.perf_counter()
                bench.train(criterion, bench.batches)
                share = sum(spent) / (time.perf_counter() - start)
                rows.append([f"`{flags.split()[0]}`", reward, f"{share:.1%}"])
    print_table(["Criterion", "Reward", "Share of the step"], rows)


if __name__ == "__main__":
    main()
