"""The order-agnostic matching beside exact solvers, and its training step beside `nat_loss`'s.

    python scripts/benchmarks/order_agnostic.py runs/multi30k_nat

The batches and weights are those of a finished run's first stage, so the costs are real ones.
"""

import argparse
import collections
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lap
import torch
from fairseq import checkpoint_utils, options
from fairseq.optim.adam import Adam
from scipy.optimize import linear_sum_assignment
from timing import interleaved_times, peak_tensor_bytes, print_table
from torch import Tensor

from fairseq_ot.decoding.parallel import run_parallel
from fairseq_ot.transport.order_agnostic import Matching, match, token_costs

CRITERIONS = [
    "nat_loss",
    "order_agnostic",
    "order_agnostic --ot-plan identity",
    "order_agnostic --glancing 0.5",
]
FORBIDDEN = 1e6


def ours(costs: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    return match(costs, target, mask, Matching()).value


def scipy_loop(costs: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    values = []
    for table, real in zip(costs.numpy(), mask.numpy(), strict=True):
        table = table[real][:, real]
        values.append(table[linear_sum_assignment(table)].sum())
    return torch.tensor(values)


def lapx_batch(costs: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """It takes no mask, so padding is matched with padding at no cost."""
    rows, columns = mask[:, :, None], mask[:, None, :]
    padded = costs.where(rows & columns, FORBIDDEN * (rows != columns))
    return torch.from_numpy(lap.lapjvx_batch(padded.double().numpy(), n_threads=1)[0])


SOLVERS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "Ours (IPOT)": ours,
    "SciPy, a loop over sentences": scipy_loop,
    "lapx, `lapjvx_batch`": lapx_batch,
}


def load(run: Path, batch_count: int) -> tuple[Any, Any, list[dict]]:
    """The model, its task, and training batches of evenly spaced lengths."""
    checkpoint = min(run.glob("first-stage/seed-*/checkpoints/checkpoint_last.pt"))
    [model], cfg, task = checkpoint_utils.load_model_ensemble_and_task(
        [str(checkpoint)], {"data": str(run / "data" / "bin")}
    )
    task.load_dataset("train")
    data = task.dataset("train")
    rows = data.batch_by_size(data.ordered_indices(), max_tokens=cfg.dataset.max_tokens)
    chosen = [rows[(2 * i + 1) * len(rows) // (2 * batch_count)] for i in range(batch_count)]
    batches = [data.collater([data[row] for row in batch]) for batch in chosen]
    for batch in batches:
        batch["prev_target"] = task.inject_noise(batch["target"])
    return model, task, batches


@torch.no_grad()
def compare_solvers(model: Any, batches: list[dict], rounds: int) -> None:
    runs = [run_parallel(model, batch) for batch in batches]
    problems = [
        (token_costs(r.logits.log_softmax(-1), r.target), r.target, r.movable) for r in runs
    ]

    def solve(name: str) -> Tensor:
        return torch.cat([SOLVERS[name](*problem) for problem in problems])

    exact = torch.cat([scipy_loop(*problem) for problem in problems])
    seconds = interleaved_times({name: functools.partial(solve, name) for name in SOLVERS}, rounds)
    print_table(
        ["Solver", "Milliseconds a batch", f"Largest error in {len(exact)} sentences"],
        [
            [
                name,
                f"{1e3 * total / len(batches):.2f}",
                f"{(solve(name) / exact - 1).abs().max():.2%}",
            ]
            for name, total in seconds.items()
        ],
    )


def compare_steps(model: Any, task: Any, batches: list[dict], rounds: int) -> None:
    optimizer = Adam(model.parameters(), lr=1e-7)

    def build(flags: str) -> Any:
        words = (
            f"data --task translation_lev --arch nonautoregressive_transformer --criterion {flags}"
        )
        parser = options.get_training_parser()
        return task.build_criterion(options.parse_args_and_arch(parser, words.split()))

    def step(criterion: Any, batch: dict) -> None:
        criterion(model, batch)[0].backward()
        optimizer.step()
        optimizer.zero_grad()

    criterions = {flags: build(flags) for flags in CRITERIONS}
    seconds = collections.Counter()
    for batch in batches:
        steps = {flags: functools.partial(step, c, batch) for flags, c in criterions.items()}
        seconds.update(interleaved_times(steps, rounds, summary=min))
    peaks = {flags: peak_tensor_bytes(call) for flags, call in steps.items()}
    print_table(
        ["Criterion", "Seconds a step", "Time", "Memory"],
        [
            [
                f"`{flags}`",
                f"{seconds[flags] / len(batches):.3f}",
                f"{seconds[flags] / seconds['nat_loss']:.2f}×",
                f"{peaks[flags] / peaks['nat_loss']:.2f}×",
            ]
            for flags in CRITERIONS
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="a run folder with a non-autoregressive first stage")
    parser.add_argument("--batches", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    model, task, batches = load(args.run, args.batches)
    compare_solvers(model, batches, args.rounds)
    compare_steps(model, task, batches, args.rounds)


if __name__ == "__main__":
    main()
